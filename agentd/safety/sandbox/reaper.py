"""Runs a program that has no sandbox, and ends all that it started once it ends or its parent does.

    python reaper.py command PARENT_PID MAX_FILE_BYTES PROGRAM…
    python reaper.py mcp PARENT_PID PROGRAM…

A signal on the parent's death reaches one process, but shells, `npx` and `uvx` start whole trees. So this script takes
the signal, adopts every orphan below it, and ends them all. It runs before every program, so it imports little.
"""

# ruff: noqa: PTH123, PTH208
import ctypes
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

# Limits on one message from an MCP server. Parsed, a byte takes the worker up to 12 bytes, and a value up to 600.
MAX_MESSAGE_BYTES = 8_000_000
MAX_MESSAGE_VALUES = 150_000
JSON_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
GRACE_SECONDS = 1
SIGNALS = {signal.SIGTERM, signal.SIGCHLD}
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def run_command(arguments: list[str]) -> int:
    max_file_size, *command = arguments
    with suppress(ValueError):  # a lower limit is already in force
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(max_file_size),) * 2)
    # In a session of its own, so that its `kill 0` spares this process.
    code = _wait(_spawn(command, stdout=1, setsid=True))
    _kill_children(grace=0)
    return code


def run_mcp_server(command: list[str]) -> int:
    read_end, write_end = os.pipe()
    server = _spawn(command, stdout=write_end, setsid=False)
    os.close(write_end)
    relay = threading.Thread(target=_relay, args=[os.fdopen(read_end, "rb")], daemon=True)
    relay.start()
    code = _wait(server)
    os.killpg(os.getpid(), signal.SIGTERM)
    _kill_children(GRACE_SECONDS)
    relay.join(GRACE_SECONDS)
    return code


def _become_reaper() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    # Inherited, so that the kernel kills the program and not the daemon when memory runs out.
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")


def _spawn(command: list[str], stdout: int, setsid: bool) -> int:
    actions, restored = [(os.POSIX_SPAWN_DUP2, stdout, 1)], [signal.SIGPIPE, signal.SIGHUP, signal.SIGXFSZ]
    return os.posix_spawnp(
        command[0], command, os.environ, file_actions=actions, setsid=setsid, setsigmask=[], setsigdef=restored
    )


def _wait(child: int) -> int:
    """Until the child ends or this process is told to. Returns the exit code as a shell would give it."""
    while signal.sigwait(SIGNALS) == signal.SIGCHLD:
        if (code := _reap().get(child)) is not None:
            return code if code >= 0 else 128 - code
    return 128 + signal.SIGKILL


def _kill_children(grace: float) -> None:
    deadline = time.monotonic() + grace
    while children := list(_children()):
        for child in children if time.monotonic() >= deadline else ():
            with suppress(PermissionError):
                os.kill(child, signal.SIGKILL)
        time.sleep(0.01)
        _reap()


def size_error(message: bytes) -> str:
    """Why this JSON is too large to parse, if it is."""
    if len(message) >= MAX_MESSAGE_BYTES:
        return f"It sent a message of more than {MAX_MESSAGE_BYTES // 10**6} MB"
    if len(message) > MAX_MESSAGE_VALUES:
        import re  # here, since every command pays for what this file imports

        structure = re.sub(JSON_STRING, b"", message)
        if sum(map(structure.count, b",[{")) > MAX_MESSAGE_VALUES:
            return f"It sent a message of more than {MAX_MESSAGE_VALUES:,} JSON values"
    return ""


def _relay(output: BufferedReader) -> None:
    """Pass on only JSON messages, so that neither log lines nor an endless line reaches the worker."""
    with suppress(BrokenPipeError):
        while line := output.readline(MAX_MESSAGE_BYTES):
            if error := size_error(line):
                print(f"\n{error}.", file=sys.stderr, flush=True)
                break
            stream = sys.stdout if line.lstrip().startswith(b"{") else sys.stderr
            stream.buffer.write(line)
            stream.buffer.flush()
    os.kill(os.getpid(), signal.SIGTERM)


def _reap() -> dict[int, int]:
    """The exit code of each child that has ended."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _children() -> Iterator[int]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(pid)


if __name__ == "__main__":
    _become_reaper()
    if os.getppid() == int(sys.argv[2]):  # or the parent died before its death could be signalled
        try:
            os._exit({"command": run_command, "mcp": run_mcp_server}[sys.argv[1]](sys.argv[3:]))
        except OSError as error:
            sys.exit(str(error))
