"""A system call filter that makes a sandbox's programs fill a file by writing to it.

Preallocation takes a whole disk in an instant, before the watchdog can look. With the filter it is "not supported", as
on ZFS or NFS, and the C library and most programs then write instead.
"""

import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

LOAD, AND, JUMP_IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06  # instructions of classic BPF
NUMBER, ARCHITECTURE, SECOND_ARGUMENT = 0, 4, 24  # offsets in `struct seccomp_data`
ALLOW, FAIL = 0x7FFF0000, 0x50000
X32_BIT = 0x40000000
# The numbers of `fallocate` and `ioctl` on x86-64, x86, Arm64, Arm and RISC-V.
CALLS = {
    0xC000003E: (285, 16),
    0x40000003: (324, 54),
    0xC00000B7: (47, 29),
    0x40000028: (352, 54),
    0xC00000F3: (47, 29),
}
IO_URING_SETUP = 425  # on all of them. A ring can preallocate too, and programs do without one, as under Docker
PUNCH_HOLE = 3  # the mode of `fallocate` that gives space back
RESERVING_IOCTLS = (0x5828, 0x582A, 0x5839)  # FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE, without their size

Program = list[bytes]


def _instruction(code: int, value: int, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_if_not, value)


def _load(offset: int, mask: int = 0xFFFFFFFF) -> Program:
    return [_instruction(LOAD, offset), _instruction(AND, mask)]


def _if(value: int, then: Program) -> Program:
    return [_instruction(JUMP_IF_EQUAL, value, len(then)), *then]


def _program() -> bytes:
    allow, unsupported = [_instruction(RETURN, ALLOW)], [_instruction(RETURN, FAIL | errno.EOPNOTSUPP)]
    reserving = [step for request in RESERVING_IOCTLS for step in _if(request, unsupported)]
    program = _load(ARCHITECTURE)
    for architecture, (fallocate, ioctl) in CALLS.items():
        rules = _load(NUMBER, X32_BIT - 1)
        rules += _if(fallocate, _load(SECOND_ARGUMENT) + _if(PUNCH_HOLE, allow) + unsupported)
        rules += _if(ioctl, _load(SECOND_ARGUMENT, 0xFFFF) + reserving + allow)
        rules += _if(IO_URING_SETUP, [_instruction(RETURN, FAIL | errno.ENOSYS)])
        program += _if(architecture, rules + allow)
    return b"".join(program + allow)


PROGRAM = _program()


@contextmanager
def descriptor() -> Iterator[int]:
    """For bubblewrap's `--seccomp`, which can read it once."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb"):
        with os.fdopen(write_end, "wb") as pipe:
            pipe.write(PROGRAM)
        yield read_end
