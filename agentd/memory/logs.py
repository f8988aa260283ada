"""The memory's files in the workspace. Sandboxed code can plant symlinks there, so none is ever followed."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from filelock import FileLock

from agentd.errors import UserError
from agentd.memory.notes import Note, appended, day_of, one_line, parse
from agentd.safety.boundary import MAX_FILE_BYTES, Boundary
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.storage.locks import edit_lock
from agentd.storage.text import NOT_TEXT, Decoded, decode, is_garbled

MEMORY, FOLDER, ARCHIVE = "MEMORY.md", "memory", "memory/archive.md"
# In the home, where no tool reaches: whatever is in the workspace's `memory/` is trusted.
UNTRUSTED = "untrusted-notes.md"
MAX_DEPTH = 5  # of folders
MAX_NAMED = 5  # unreadable files that `status` names
MAX_CHECKED = 30  # files whose encoding `status` checks


def stamp(status: os.stat_result) -> str:
    """Changes when the file does."""
    return f"{status.st_size} {status.st_mtime_ns}"


def stamp_of(path: str | os.PathLike[str]) -> str:
    try:
        return stamp(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return ""


class Logs:
    """Files are named by their paths relative to the workspace, except for `UNTRUSTED`."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.boundary = Boundary.around(home)

    @property
    def zone(self) -> ZoneInfo:
        return self.settings.zone

    def lock(self) -> FileLock:
        return edit_lock(self.home)

    def path(self, file: str) -> Path:
        return (self.home.root if file == UNTRUSTED else self.home.workspace) / file

    def files(self) -> dict[str, str]:
        """The stamp of each file that can be read."""
        found = [*self._walk(), (UNTRUSTED, stamp_of(self.path(UNTRUSTED)))]
        return {file: stamp for file, stamp in found if stamp}

    def has_notes(self) -> bool:
        return bool(stamp_of(self.home.workspace / FOLDER))

    def unreadable(self) -> list[str]:
        return [file for file, stamp in self._walk() if not stamp]

    def problems(self) -> list[str]:
        """Files that cannot be read, and those among the newest that are not UTF-8."""
        why = "it is a symlink, unreadable, nested too deep or over 50 MB"
        unreadable = [f"{file} is left out of the memory: {why}." for file in self.unreadable()[:MAX_NAMED]]
        newest = sorted(self.files(), key=lambda file: (file == MEMORY, day_of(file)))[-MAX_CHECKED:]
        return unreadable + list(filter(None, map(self.encoding_problem, newest)))

    def _walk(self, folder: str = "") -> Iterator[tuple[str, str]]:
        with suppress(FileNotFoundError), os.scandir(self.home.workspace / folder) as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.name.startswith(".") or not name.isprintable() or not (folder or name in (MEMORY, FOLDER)):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    can_enter = name.count("/") < MAX_DEPTH and os.access(entry, os.R_OK | os.X_OK)
                    yield from self._walk(f"{name}/") if can_enter else [(name, "")]
                elif name.lower().endswith(".md") or entry.is_symlink():
                    yield name, _stamp_if_readable(entry)

    def read(self, file: str) -> str:
        """A file that is not text reads as empty, and `problems` reports it."""
        text = decode(self._bytes(file)).text
        return "" if is_garbled(text) else re.sub(r"\r(?!\n)", "\n", text)

    def notes(self, file: str) -> list[Note]:
        notes = parse(file, self.read(file))
        return [replace(note, outside=True) for note in notes] if file == UNTRUSTED else notes

    def write(self, file: str, text: str) -> None:
        self.boundary.write(self.path(file), _encoded(file, decode(self._bytes(file)), text))

    def encoding_problem(self, file: str) -> str:
        decoded = decode(self._bytes(file))
        if is_garbled(decoded.text):
            return f"{file} is left out of the memory. {NOT_TEXT}"
        if decoded.is_guess:
            return f"{file} is not UTF-8, and is read as {decoded.encoding}. To be sure, save it as UTF-8."
        return ""

    def _bytes(self, file: str) -> bytes:
        try:
            return self.boundary.read(self.path(file))
        except FileNotFoundError:
            return b""

    def delete(self, file: str) -> None:
        path = self.path(file)
        with self.boundary.open(path.parent) as folder:
            os.unlink(path.name, dir_fd=folder)

    def remember(self, texts: Sequence[str], since: float) -> None:
        """Add to today's log whatever has not been noted `since` that time, so that a replay adds nothing."""
        with self.lock():
            now, start = datetime.now(self.zone), datetime.fromtimestamp(since, self.zone)
            start = min(start, now)
            days = (start.date() + timedelta(n) for n in range((now.date() - start.date()).days + 1))
            self._check_folder()
            notes = (note for day in days for note in self.notes(f"{FOLDER}/{day}.md"))
            earliest = f"{start:%Y-%m-%d %H:%M}"
            noted = {note.text for note in notes if note.at >= earliest}
            new = [text for text in dict.fromkeys(map(one_line, texts)) if text not in noted]
            self.append(f"{FOLDER}/{now.date()}.md", [f"- {now:%H:%M} {text}" for text in new])

    def append(self, file: str, lines: Sequence[str]) -> None:
        """Call it under the lock."""
        if not lines:
            return
        self._check_folder()
        path, before = self.path(file), self._bytes(file)
        old = decode(before)
        after = _encoded(file, old, appended(old.text, *lines))
        if not after.startswith(before):
            self.boundary.write(path, after)
            return
        with self.boundary.open(path.parent) as folder:
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
            with os.fdopen(os.open(path.name, flags, 0o644, dir_fd=folder), "ab") as log:
                log.write(after[len(before) :])
                log.flush()
                os.fsync(log.fileno())
            os.fsync(folder)

    def _check_folder(self) -> None:
        folder = self.home.workspace / FOLDER
        if folder.is_symlink():
            raise UserError(f"{folder} is a symlink, which agentd does not follow. Make it a real folder.")
        folder.mkdir(exist_ok=True)


def _encoded(file: str, old: Decoded, text: str) -> bytes:
    """In the encoding that the file has. If that cannot hold the text, all of the file becomes UTF-8."""
    if is_garbled(old.text):
        raise UserError(f"{file} cannot be changed. {NOT_TEXT}")
    return old.encode(text) or text.encode(errors="replace")


def _stamp_if_readable(entry: os.DirEntry[str]) -> str:
    try:
        status = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return ""
    is_readable = status.st_mode & 0o444 == 0o444 or os.access(entry, os.R_OK)
    return stamp(status) if is_readable and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES else ""
