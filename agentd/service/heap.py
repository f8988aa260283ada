"""Keeps glibc's allocator from holding memory that is no longer used. Other C libraries have neither call."""

import ctypes
from contextlib import suppress

M_ARENA_MAX = -8


def share_one_heap() -> None:
    """glibc gives threads heaps of their own, each of which keeps what was freed. Under the GIL, one is as fast."""
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)


def give_back() -> None:
    """Return the free pages in the middle of the heap. By itself, glibc returns only those at its end."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
