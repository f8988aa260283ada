"""Changes to files that other programs run unasked, kept where no tool can reach until the owner accepts them."""

import difflib
import hashlib
import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from agentd.errors import UserError
from agentd.safety.boundary import open_folder
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

MAX_FILE_BYTES = 1_000_000
MAX_WAITING = 200
TOO_LARGE = ".set-aside"  # ends the name of a file that is set aside where it lies


class Version(NamedTuple):
    """A file's content, a link's target, or for anything else (too large, a pipe) only what identifies it."""

    kind: Literal["file", "link", "other"]
    text: str = ""
    mode: int = 0o644


def read_version(path: Path) -> Version | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return Version("link", str(path.readlink()))
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE_BYTES:
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return Version("file", os.fsdecode(file.read(MAX_FILE_BYTES) or b""), status.st_mode & 0o777)
    return Version("other", f"{status.st_size:,} bytes, changed at {status.st_ctime_ns}")


def put_version(path: Path, version: Version | None) -> None:
    """It follows no link on the way, since a running command may be swapping them in."""
    with open_folder(path.parent, create=True) as folder:
        if not (mode := os.fstat(folder).st_mode) & stat.S_IWUSR:
            os.fchmod(folder, mode | stat.S_IWUSR)
        draft = f".{os.urandom(6).hex()}.tmp"
        if version is None or version.kind == "other":
            with suppress(FileNotFoundError):
                if read_version(path) and path.lstat().st_size > MAX_FILE_BYTES:  # too large to keep elsewhere
                    os.rename(path.name, path.name + TOO_LARGE, src_dir_fd=folder, dst_dir_fd=folder)
                else:
                    os.unlink(path.name, dir_fd=folder)
            return
        if version.kind == "link":
            os.symlink(version.text, draft, dir_fd=folder)
        else:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, version.mode, dir_fd=folder)
            with os.fdopen(descriptor, "wb") as file:
                file.write(os.fsencode(version.text))
        os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)


class Change(NamedTuple):
    path: str
    version: Version | None  # None removes the file

    @property
    def id(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()[:16]

    def diff(self) -> str:
        """How the version that was set aside differs from the file as it is now."""
        before, after = (
            ([] if each.kind == "file" else [f"[{each.kind}]"]) + each.text.split("\n") if each else []
            for each in (read_version(Path(self.path)), self.version)
        )
        lines = list(difflib.unified_diff(before, after, lineterm=""))[2:] or ["(Only its permissions change.)"]
        return os.fsencode("\n".join([self.path, *lines])).decode(errors="backslashreplace")


class SetAside:
    def __init__(self, home: Home) -> None:
        self.folder = home.local / "set-aside"

    def add(self, change: Change) -> None:
        self.folder.mkdir(exist_ok=True)
        write_atomically(self.folder / f"{change.id}.json", json.dumps(change))
        for file in self._files()[MAX_WAITING:]:
            file.unlink(missing_ok=True)

    def waiting(self) -> list[Change]:
        """Newest first."""
        return [_load(file) for file in self._files()]

    def is_accepted(self, change: Change, since: float) -> bool:
        mark = self.folder / f"{change.id}.accepted"
        return mark.exists() and mark.stat().st_mtime >= since

    def accept(self, id: str) -> Change:
        if not (change := next((each for each in self.waiting() if each.id == id), None)):
            raise UserError(f"No change with the id {id!r} is set aside. /accept lists them.")
        # Marked first, so that the guard of a command that is still running leaves it in place.
        (self.folder / f"{id}.accepted").touch()
        put_version(Path(change.path), change.version)
        if change.version and change.version.kind == "file":
            Path(change.path).chmod(change.version.mode)
        (self.folder / f"{id}.json").unlink(missing_ok=True)
        return change

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("*.json"), key=lambda file: -file.stat().st_mtime)


def _load(file: Path) -> Change:
    path, version = json.loads(file.read_text())
    return Change(path, version and Version(*version))
