"""Linux's fanotify, called directly. Without root it needs Linux 5.13, and where it is missing it reports nothing.

inotify merges equal events that follow each other, so two writers can look like one. fanotify never merges the events
of two processes, and it names a file by its inode's handle.
"""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentd.safety.inotify import CLOSED

INIT_FLAGS = 0x1 | 0x2 | 0x200  # close on exec, do not block, report handles
MARK_ADD = 0x1
ON_CHILD = 0x8000000
AT_FDCWD = -100
EVENT = struct.Struct("I4xQ")  # its length and mask
HANDLE_OFFSET = 36  # after the event's header, the record's header and the file system's id
MAX_HANDLE_BYTES = 128


class Fanotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.fanotify_init(INIT_FLAGS, os.O_RDONLY)

    def add(self, folder: Path) -> None:
        """Report each file in it that is closed after writing."""
        self._libc.fanotify_mark(
            self._descriptor, MARK_ADD, ctypes.c_uint64(CLOSED | ON_CHILD), AT_FDCWD, bytes(folder)
        )

    def events(self) -> Iterator[tuple[int, str]]:
        """The mask, with inotify's bits, and the file's handle of each queued event. It never waits."""
        with suppress(OSError):  # no more events, or no fanotify
            while data := os.read(self._descriptor, 2**16):
                offset = 0
                while offset < len(data):
                    length, mask = EVENT.unpack_from(data, offset)
                    yield mask, _handle(data[offset + HANDLE_OFFSET : offset + length])
                    offset += length

    def handle(self, path: Path) -> str:
        found = ctypes.create_string_buffer(struct.pack("I", MAX_HANDLE_BYTES), 8 + MAX_HANDLE_BYTES)
        self._libc.name_to_handle_at(AT_FDCWD, bytes(path), found, ctypes.byref(ctypes.c_int()), 0)
        return _handle(found.raw)

    def close(self) -> None:
        self._libc.close(self._descriptor)


def _handle(record: bytes) -> str:
    """From a `struct file_handle`. The slash keeps it apart from any file name."""
    size = struct.unpack_from("I", record)[0] if record else 0
    return f"/{record[8 : 8 + size].hex()}"
