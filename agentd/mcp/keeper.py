"""Stands between the worker and one server: `python keeper.py PARENT_PID COMMAND…`. Standard library only.

A signal on the parent's death reaches one process, but `npx` and `uvx` start whole trees. So this one takes the
signal, adopts every orphan below it, and ends them all.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

LARGEST_MESSAGE = 32_000_000  # bytes
GRACE_SECONDS = 1
SIGNALS = {signal.SIGTERM, signal.SIGCHLD}
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def keep(parent: int, command: list[str]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        return
    outlet, inlet = os.pipe()
    stdout, restored = [(os.POSIX_SPAWN_DUP2, inlet, 1)], [signal.SIGPIPE, signal.SIGHUP, signal.SIGXFSZ]
    server = os.posix_spawnp(command[0], command, os.environ, file_actions=stdout, setsigmask=[], setsigdef=restored)
    os.close(inlet)
    relay = threading.Thread(target=_relay, args=[os.fdopen(outlet, "rb")], daemon=True)
    relay.start()
    while signal.sigwait(SIGNALS) == signal.SIGCHLD and server not in _reap():
        pass
    os.killpg(os.getpid(), signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while children := list(_children()):
        for child in children if time.monotonic() > deadline else ():
            with suppress(PermissionError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.02)
        _reap()
    relay.join(GRACE_SECONDS)


def _relay(output: BufferedReader) -> None:
    """Pass on messages alone, so that neither chatter nor an endless line reaches the worker."""
    with suppress(BrokenPipeError):
        while line := output.readline(LARGEST_MESSAGE):
            if len(line) == LARGEST_MESSAGE:
                print(f"\nIt sent a message of more than {LARGEST_MESSAGE // 10**6} MB.", file=sys.stderr, flush=True)
                break
            stream = sys.stdout if line.lstrip().startswith(b"{") else sys.stderr
            stream.buffer.write(line)
            stream.buffer.flush()
    os.kill(os.getpid(), signal.SIGTERM)


def _reap() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while child := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(child)
    return ended


def _children() -> Iterator[int]:
    for process in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            if int(Path("/proc", process, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(process)


if __name__ == "__main__":
    try:
        keep(int(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
    os._exit(0)
