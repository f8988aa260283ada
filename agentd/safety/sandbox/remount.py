"""Makes a path read-only inside a running sandbox: `python remount.py PID PATH`.

It is a process of its own, because one with threads cannot enter a user namespace.
"""

import ctypes
import fcntl
import os
import signal
import stat
import sys
import time
from contextlib import suppress

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096
LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # which a remount must repeat
CLOSE_TIMEOUT = 1  # for the editor to finish its save


def remount(pid: str, path: str) -> None:
    libc, name = ctypes.CDLL(None, use_errno=True), os.fsencode(path)
    mounts = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    libc.setns(fcntl.ioctl(mounts, NS_GET_USERNS), 0)  # fails if it is ours already
    if libc.setns(mounts, 0) or libc.mount(name, name, None, MS_BIND, None):
        sys.exit(os.strerror(ctypes.get_errno()))
    if libc.mount(None, name, None, MS_REMOUNT | MS_BIND | MS_RDONLY | os.statvfs(name).f_flag & LOCKED_FLAGS, None):
        sys.exit(os.strerror(ctypes.get_errno()))
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        _wait_for_writers(descriptor)


def _wait_for_writers(descriptor: int) -> None:
    """What was opened before the mount can still be written. The kernel refuses a lease for as long as that is so."""
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    deadline = time.monotonic() + CLOSE_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            return
        time.sleep(0.01)
    sys.exit("It is still open for writing.")


if __name__ == "__main__":
    remount(*sys.argv[1:])
