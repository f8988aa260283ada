"""A script that runs just before a command, in the same process. It is on every start's path, so it imports little.

listen FD COMMAND…   inside the sandbox: hand out a listening socket of its network, for the proxy to serve
keep PID COMMAND…    with no sandbox: end all that the command started once it ends, or the parent PID does
"""

# ruff: noqa: PTH123, PTH208
import _signal as signal  # type: ignore[import-not-found]
import _socket as socket
import os
import sys

PORT = 3128
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def listen(descriptor: int, command: list[str]) -> None:
    listener, channel = socket.socket(), socket.socket(fileno=descriptor)
    listener.bind(("127.0.0.1", PORT))
    listener.listen(256)
    channel.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
    channel.close()
    become(command)


def keep(parent: int, command: list[str]) -> None:
    import ctypes

    awaited = {signal.SIGTERM, signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    for option, value in ((PR_SET_PDEATHSIG, signal.SIGTERM), (PR_SET_CHILD_SUBREAPER, 1)):
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
    if os.getppid() != parent:
        return
    if not (child := os.fork()):
        os.setsid()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, awaited)
        become(command)
    ended: dict[int, int] = {}
    while child not in ended and signal.sigwait(awaited) == signal.SIGCHLD:
        while child not in ended and (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            ended = dict([reaped])
    # Each orphan becomes a child of this process.
    while children := [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and parent_of(pid) == os.getpid()]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    code = os.waitstatus_to_exitcode(ended.get(child, signal.SIGKILL))
    sys.exit(code if code >= 0 else 128 - code)


def parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except OSError:
        return None


def become(command: list[str]) -> None:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, which the command would inherit
        signal.signal(ignored, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    {"listen": listen, "keep": keep}[sys.argv[1]](int(sys.argv[2]), sys.argv[3:])
