"""Takes a backup while work goes on.

Redis is read first, at one moment. Everything writes a file before Redis names it or forgets what it holds, so the
files read afterwards have all that this moment needs.
"""

import fcntl
import io
import json
import os
import re
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from agentd.errors import UserError
from agentd.loop.store.feed import position
from agentd.service import build, connection, offline
from agentd.service.backup import FILES, MANIFEST, RECORDS, SETTINGS_FILES, Manifest, is_data, scrubbing, store
from agentd.storage.files import read_text
from agentd.storage.home import FORMAT, Home

# What is read under a writer's lock, because its files only make sense together. The history comes first:
# one that lags behind the workspace catches up by itself.
LOCKED = {"history/writer": ("history",), "memory.lock": ("distilled.json", "workspace/MEMORY.md", "workspace/memory")}
SPECIAL = (*SETTINGS_FILES, "history/claims", "history/writer")
# At the top of the home: these files, and the copies that editors and people make of them.
MAY_HOLD_SECRETS = re.compile(r"secrets|sign-ins|token|config|mcp.*json|\.(env|tmp)$")
MAX_BUFFER_BYTES = 8_000_000


def save(home: Home, target: Path, secrets: bool) -> list[str]:
    """Returns what the owner should know. An existing `target` is replaced only by a whole archive."""
    if not home.exists():
        raise UserError(f"There is nothing to back up in {home.root}. Check AGENTD_HOME.")
    if (target := target.resolve()).is_relative_to(home.root) and target.parent != home.update:
        raise UserError(f"{target} is inside the folder that it backs up. Name a file outside {home.root}.")
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise UserError(f"Cannot write {target}. Name a file in a folder that exists, such as agentd.tar.gz.")
    home.create()
    settings = build.load_settings(home)
    with offline.redis_running(home, settings):
        connection.check_redis(home, settings)
        with connection.reach(home, settings, timeout=None) as redis:
            at, lines = store.snapshot(redis)
        if log := connection.log_of(home, settings):
            log.sync()
    manifest = Manifest(format=FORMAT, at=at, home=str(home.root), secrets=secrets, keys=len(lines))
    with tempfile.TemporaryDirectory(prefix=".agentd-", dir=target.parent) as scratch:
        with (draft := Path(scratch, "draft")).open("wb") as file:
            draft.chmod(0o600)
            with tarfile.open("", "w:gz", file, compresslevel=3) as archive:
                packer = Packer(home, manifest, archive, scratch)
                packer.pack(lines)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    return packer.notes


class Packer:
    def __init__(self, home: Home, manifest: Manifest, archive: tarfile.TarFile, scratch: str) -> None:
        self.home = home
        self.manifest = manifest
        self.archive = archive
        self.scratch = scratch
        self.cursors: dict[str, str] = {}
        self.done = set(SPECIAL)
        self.notes: list[str] = []

    def pack(self, lines: list[str]) -> None:
        self.cursors = store.feed_cursors(lines)
        self._add(MANIFEST, io.BytesIO(self.manifest.model_dump_json(indent=2).encode()))
        with tempfile.SpooledTemporaryFile(MAX_BUFFER_BYTES, dir=self.scratch) as content:
            for line in lines:
                content.write(f"{line}\n".encode())
            self._add(RECORDS, content)
        for name in SETTINGS_FILES:
            self._settings(name)
        for lock, names in LOCKED.items():
            with ExitStack() as stack:
                with suppress(FileNotFoundError):
                    fcntl.flock(stack.enter_context((self.home.root / lock).open("a")), fcntl.LOCK_EX)
                self._walk_from_top(names)
        rest = sorted(path.name for path in self.home.root.iterdir() if is_data(path.name))
        self._walk_from_top(name for name in rest if self.manifest.secrets or not MAY_HOLD_SECRETS.search(name))

    def _settings(self, name: str) -> None:
        if not (self.home.root / name).exists():
            return
        text, removed = read_text(self.home.root / name), list[str]()
        try:
            if name == "config.toml":
                text = scrubbing.settings(text, self.manifest.secrets, removed)
            elif not self.manifest.secrets:
                text = scrubbing.servers(text, removed)
        except ValueError:
            self.notes.append(f"Left out {name}: it is not valid, so the secrets in it cannot be found.")
            return
        self._add(f"{FILES}/{name}", io.BytesIO(text.encode()))
        self.notes += [f"Left out of {name}: {', '.join(removed)}."] if removed else []

    def _walk_from_top(self, names: Iterable[str]) -> None:
        """Links are followed only at the top of the home, where no tool can make one."""
        for name in names:
            top, _, inner = name.partition("/")
            path = (self.home.root / top).resolve() / inner
            if path != self.home.local and path.parent.exists():
                folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    self._walk(folder, path.name, name)
                finally:
                    os.close(folder)
            self.done.add(name)

    def _walk(self, folder: int, entry: str, name: str) -> None:
        """By descriptors, so that a folder that is swapped for a link meanwhile leads nowhere."""
        if name in self.done or entry == "__pycache__" or self.home.root / name == self.home.local:
            return
        if not self.manifest.secrets and name.startswith("erasures/") and MAY_HOLD_SECRETS.search(entry):
            return  # a new secret, while its earlier copies are being erased
        with ExitStack() as stack:
            try:
                status = os.stat(entry, dir_fd=folder, follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    self._add(f"{FILES}/{name}", None, status, os.readlink(entry, dir_fd=folder))
                if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
                    return
                opened = os.open(entry, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            except FileNotFoundError:
                return
            except PermissionError:
                self.notes.append(f"Left out {name}, which may not be read.")
                return
            stack.callback(os.close, opened)
            if stat.S_ISREG(status.st_mode):
                self._file(opened, name)
            elif "CACHEDIR.TAG" not in (entries := os.listdir(opened)) or "/" not in name:  # noqa: PTH208
                self._add(f"{FILES}/{name}", None, status)
                for inner in sorted(entries):
                    self._walk(opened, inner, f"{name}/{inner}")

    def _file(self, opened: int, name: str) -> None:
        """Copied first, since an archive states a file's size before its content."""
        with (
            open(opened, "rb", closefd=False) as file,
            tempfile.SpooledTemporaryFile(MAX_BUFFER_BYTES, dir=self.scratch) as copy,
        ):
            if name.startswith("conversations/") and name.endswith("/messages.jsonl"):
                for line in filter(self._was_said, file):
                    copy.write(line)
            else:
                shutil.copyfileobj(file, copy)
            self._add(f"{FILES}/{name}", copy, os.fstat(opened))

    def _was_said(self, line: bytes) -> bool:
        """A later message would come back without its turn, and a later reply would be shown twice."""
        try:
            message = json.loads(line)
            said = position(message["cursor"])
            # By order where possible, since ids stay in the future after the clock was ahead.
            if last := self.cursors.get(message.get("conversation")):
                return said <= position(last)
            return not self.manifest.at < said[0] / 1000 <= time.time() + 1
        except ValueError:
            return True  # torn, but the offsets of the lines after it are on record

    def _add(self, name: str, content: IO[bytes] | None, status: os.stat_result | None = None, link: str = "") -> None:
        member = tarfile.TarInfo(name)
        member.mode = stat.S_IMODE(status.st_mode) if status else 0o600
        member.mtime = status.st_mtime if status else self.manifest.at
        if content:
            member.size = content.seek(0, os.SEEK_END)
            content.seek(0)
        else:
            member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.DIRTYPE, link
        self.archive.addfile(member, content)
