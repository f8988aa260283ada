"""Syncs the log of a Redis on this machine that writes it before each reply, but leaves the syncing to its clients.

The log has one order, so a power cut takes only its end: syncing one write also syncs all that came before it.
"""

import errno
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

FOLDER = "appendonlydir"  # from Redis 7 on. An older one syncs by itself
MARK = "redis.synced"
File = tuple[str, int]  # the name and the inode


class Log:
    def __init__(self, folder: Path) -> None:
        self._folder, self._mark = folder / FOLDER, folder / MARK
        self._lock = threading.Lock()
        self._opened: dict[File, int] = {}  # kept open, or a failure that another process met first would not show
        self._synced: dict[File, tuple[int, int]] = {}
        self._failed: set[File] = set()
        self._synced_until = 0.0

    def sync(self) -> None:
        """Return when all that any process has written so far is on disk. Threads that wait together share a sync."""
        asked, wanted = time.monotonic(), self._state()
        if wanted == self._synced and not self._failed:
            return
        with self._lock:
            if self._synced_until > asked or (wanted == self._synced and not self._failed):
                return
            began, state = time.monotonic(), self._state()
            for file in self._opened.keys() - state.keys():
                os.close(self._opened.pop(file))
                self._failed.discard(file)
            for file in state:
                if file in self._failed:  # the kernel drops what it could not write, so a second sync would succeed
                    raise OSError(errno.EIO, "An earlier sync failed")
                if state[file] != self._synced.get(file):
                    self._sync(file, size=state[file][0])
            self._synced, self._synced_until = state, began

    def _state(self) -> dict[File, tuple[int, int]]:
        """The size and the time of each file that Redis appends to, oldest first. It syncs the others itself."""
        names, state = [], {}
        with suppress(FileNotFoundError):
            names = list(filter(_is_increment, os.listdir(self._folder)))  # noqa: PTH208 - pathlib takes four times as long
        for name in sorted(names, key=number):
            with suppress(FileNotFoundError):  # a rewrite has replaced it, with a file that is on disk
                found = os.stat(f"{self._folder}/{name}")  # noqa: PTH116
                state[name, found.st_ino] = found.st_size, found.st_mtime_ns
        return state

    def _sync(self, file: File, size: int) -> None:
        name, inode = file
        if file not in self._opened:
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
                self._opened[file] = os.open(name, os.O_RDONLY, dir_fd=folder)
            except FileNotFoundError:
                return
            finally:
                os.close(folder)
        try:
            os.fdatasync(self._opened[file])
        except OSError:
            self._failed.add(file)
            raise
        with suppress(OSError), os.fdopen(os.open(self._mark, os.O_WRONLY | os.O_CREAT, 0o600), "wb", 0) as mark:
            mark.write(f"{number(name)} {inode} {size}".ljust(64).encode())


def known_synced(folder: Path, file: Path) -> int:
    """How many bytes of a file of the log were on disk at least. The mark is not synced, so it may lag."""
    found = file.stat()
    if not _is_increment(file.name) or not (folder / MARK).exists():
        return found.st_size
    try:
        newest, inode, size = map(int, (folder / MARK).read_bytes().split())
    except ValueError:
        return 0
    if number(file.name) < newest:
        return found.st_size
    return size if (number(file.name), found.st_ino) == (newest, inode) else 0


def number(name: str) -> int:
    return int(name.split(".")[2])


def _is_increment(name: str) -> bool:
    return name.startswith("appendonly.aof.") and name.endswith(".incr.aof")
