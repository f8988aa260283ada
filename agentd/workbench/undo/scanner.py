"""Compares the disk with the store, and stores what is new. It follows no symlink."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.safety.boundary import PROTECTED_PATHS, open_folder
from agentd.storage.files import is_placeholder
from agentd.workbench.undo.models import NOT_KEPT, REBUILDABLE, Change, Version, same
from agentd.workbench.undo.store import UndoStore
from agentd.workbench.undo.watcher import Watcher

# Within one tick of a file system's clock, a file can change twice and keep the same time.
CLOCK_TICK_NS, COARSE_TICK_NS = 2 * 10**7, 2 * 10**9


@dataclass
class Scanner:
    store: UndoStore
    on_change: Callable[[Change], None]
    closed: frozenset[str] = frozenset()
    unchecked: bool = False
    watcher: Watcher | None = None
    lacks_room: bool = False

    def look(self, path: str) -> Version | None:
        """Bring one path up to date, and return what it is now."""
        old, (parent, name) = self.store.version(path), os.path.split(path)
        try:
            with open_folder(Path(parent)) as folder:
                status = self._status(folder, name, path)
                new = status and self._read(folder, name, status, old)
        except PermissionError:
            return old
        except OSError:  # what was a folder on the way is gone, or has become a file or a link
            new = None
        self._update(path, old, new)
        return new

    def walk(self, top: str) -> None:
        """Bring a path up to date with all that is below it."""
        waiting = self.start(top)
        while waiting:
            waiting += self.look_into(waiting.pop())

    def start(self, top: str) -> list[str]:
        """Bring a path up to date, and return it if it is a folder to look into."""
        version = None if top in self.closed else self.look(top)
        return [top] if version and version.kind == "folder" else []

    def look_into(self, path: str) -> list[str]:
        """Bring what one folder holds up to date, and return the folders in it."""
        folders = []
        # A folder that has just gone sends an event, and one that cannot be read stays as it was last seen.
        with suppress(OSError), open_folder(Path(path)) as handle:
            if self.watcher:
                self.watcher.add(path, handle)
            stamps = self.store.stamps(path)
            for name in {*os.listdir(f"/proc/self/fd/{handle}"), *stamps}:  # noqa: PTH208
                status = self._status(handle, name, child := f"{path}/{name}")
                if status and stamps.get(name) == _stamp(status):
                    continue
                if child not in self.closed:
                    old = self.store.version(child) if name in stamps else None
                    new = status and self._read(handle, name, status, old)
                    self._update(child, old, new)
                    if new and new.kind == "folder":
                        folders.append(child)
        return folders

    def _status(self, folder: int, name: str, path: str) -> os.stat_result | None:
        try:
            status = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return None
        # A write through a hard link elsewhere sends no event. Git's many linked objects are read-only.
        if self.watcher and status.st_nlink > 1 and stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IWUSR:
            self.watcher.look_again(path)
        return status

    def _update(self, path: str, old: Version | None, new: Version | None) -> None:
        if new is old or (same(old, new) and new and new.kind != "file"):
            return
        if old and old.kind in ("folder", "rebuildable") and not (new and new.kind == old.kind):
            for inner, version in self.store.below(path).items():
                self.on_change(Change(inner, version, None))
                self.store.set_version(inner, None)
        if new:
            new = new._replace(unchecked=old.unchecked if old and same(old, new) else self.unchecked)
        if not same(old, new):
            self.on_change(Change(path, old, new))
        self.store.set_version(path, new)

    def _read(self, folder: int, name: str, status: os.stat_result, old: Version | None) -> Version | None:
        mode, stamp = stat.S_IMODE(status.st_mode), _stamp(status)
        if stat.S_ISDIR(status.st_mode):
            return Version("rebuildable", 0) if name in REBUILDABLE else Version("folder", mode)
        if stat.S_ISLNK(status.st_mode):
            with suppress(FileNotFoundError):
                return Version("link", 0, os.readlink(name, dir_fd=folder))
        if not stat.S_ISREG(status.st_mode) or (name in PROTECTED_PATHS and is_placeholder(status)):
            return None
        if old and old.stamp == stamp:
            return old
        tick = CLOCK_TICK_NS if status.st_ctime_ns % 10**7 else COARSE_TICK_NS
        is_at_rest, content = status.st_ctime_ns < time.time_ns() - tick, None
        with suppress(OSError):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with os.fdopen(descriptor, "rb") as file:
                if os.path.samestat(status, os.fstat(descriptor)):
                    content = self.store.keep(file, status.st_size)
                    self.lacks_room |= content is None
        if content is None:
            return Version("file", mode, NOT_KEPT + stamp, status.st_size, status.st_mtime_ns)
        return Version("file", mode, content, status.st_size, status.st_mtime_ns, stamp if is_at_rest else "")


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def statuses(top: str, closed: frozenset[str] = frozenset()) -> Iterator[os.stat_result]:
    """Of everything below a folder, except what rebuildable folders inside it hold."""
    waiting = [top]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.path not in closed:
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False) and entry.name not in REBUILDABLE:
                        waiting.append(entry.path)
