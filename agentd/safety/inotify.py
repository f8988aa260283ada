"""Linux's inotify, called directly.

The kernel queues an event before the change returns. A watcher library's thread would deliver it some time later, which
is too late for a check at the end of a command.
"""

import ctypes
import os
import select
import struct
from collections.abc import Iterator
from contextlib import suppress

CLOSED = 0x8  # after writing
MOVED_FROM, MOVED_TO, CREATED, DELETED = 0x40, 0x80, 0x100, 0x200
CONTENT_EVENTS = 0x2 | 0x4 | CLOSED  # written, mode changed
ENTRY_EVENTS = MOVED_FROM | MOVED_TO | CREATED | DELETED
IS_FOLDER = 0x40000000
OVERFLOW = 0x4000  # events were lost
REMOVED = 0x8000  # no longer watched
SELF_EVENTS = 0x400 | 0x800 | 0x2000 | REMOVED  # deleted, moved, unmounted
ONLY_REAL_FOLDERS = 0x1000000 | 0x2000000
EVENT = struct.Struct("iIII")
MAX_WATCHES = 30_000  # the owner's editor needs watches too


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def add(self, path: str, mask: int) -> int:
        """The watch's number, which is negative if the path cannot be watched."""
        return int(self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch)

    def events(self) -> Iterator[tuple[int, int, str]]:
        """The watch, the mask and the file name of each queued event. It never waits."""
        return ((watch, mask, name) for watch, mask, _, name in self.events_with_cookies())

    def events_with_cookies(self) -> Iterator[tuple[int, int, int, str]]:
        """The third number is the same for both halves of a rename."""
        with suppress(OSError):  # no more events, or no inotify
            while data := os.read(self._descriptor, 2**16):
                offset = 0
                while offset < len(data):
                    watch, mask, cookie, length = EVENT.unpack_from(data, offset)
                    offset += EVENT.size + length
                    yield watch, mask, cookie, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))

    def wait(self, timeout: float) -> None:
        """Until an event is queued. Where there is no inotify, the whole time."""
        watched = select.poll()
        if self._descriptor >= 0:
            watched.register(self._descriptor, select.POLLIN)
        watched.poll(timeout * 1000)

    def close(self) -> None:
        self._libc.close(self._descriptor)
