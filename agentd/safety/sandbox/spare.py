"""Sets a sandbox up while the model thinks, since that takes longer than most commands do.

A spare runs one command, like any other sandbox. It is used only if it was started with the arguments and variables
that the command needs, and if each of its mounts is still in place. It ends with its turn, or after a short wait.
"""

import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.sandbox import bwrap_args, seccomp
from agentd.safety.sandbox.process import Process

IDLE_TIMEOUT = 10
MAX_SPARES = 8
MAX_SCRIPT_BYTES = 60_000  # so that it fits in a pipe
# It says that it is ready, and runs what arrives on its input. If that closes first, it ends.
WAIT = "echo; . /dev/stdin"
BINDS = ("--bind", "--ro-bind", "--bind-try", "--ro-bind-try")
OCTAL = {ord(char): f"\\{ord(char):03o}" for char in " \t\n\\"}  # as the kernel's table of mounts writes these


@dataclass(frozen=True)
class Setup:
    """A sandbox, apart from what runs in it."""

    options: list[str]  # bubblewrap's arguments, from its name on
    environment: dict[str, str]
    workspace: Path


class Spares:
    """At most one for each chat."""

    def __init__(self) -> None:
        self._waiting: dict[str, Spare] = {}
        self._lock = threading.Lock()

    @contextmanager
    def take(self, chat: str, setup: Setup, script: str, arguments: Sequence[str]) -> Iterator["Spare | None"]:
        """The chat's spare, if it is just what `setup` would give now, to run a bash script. It ends with the block."""
        if spare := self._waiting.pop(chat, None):
            try:
                if spare.reserve(setup, script, arguments):
                    yield spare
                    return
            finally:
                spare.end()
        yield None

    def add(self, chat: str, setup: Setup) -> None:
        with self._lock:
            for name, spare in list(self._waiting.items()):
                if not spare.is_alive():
                    self._waiting.pop(name, None)
            if chat not in self._waiting and len(self._waiting) < MAX_SPARES:
                (spare := Spare(setup)).start()
                self._waiting[chat] = spare

    def discard(self, chat: str) -> None:
        if spare := self._waiting.pop(chat, None):
            spare.end()


class Spare(threading.Thread):
    """bubblewrap dies with the thread that started it, so this one lasts as long as the process does."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(name="spare sandbox", daemon=True)
        self.setup = setup
        self._process: Future[Process | None] = Future()
        self._owner = threading.Lock()  # whoever gets it first decides: to use the process, or to end it
        self._is_over = threading.Event()
        self._script = b""
        self._inner = self._mounts = ""  # the /proc folder of the sandbox's first process, and its table of mounts

    def run(self) -> None:
        try:
            with bwrap_args.protected_paths(self.setup.workspace), self._open() as process:
                self._process.set_result(process)
                if not self._is_over.wait(IDLE_TIMEOUT) and not self._owner.acquire(blocking=False):
                    self._is_over.wait()
                process.kill()
        except (OSError, UserError):
            pass  # the next command starts a sandbox of its own, and reports what is wrong
        finally:
            if not self._process.done():
                self._process.set_result(None)

    def _open(self) -> Process:
        with seccomp.descriptor() as call_filter:
            return Process(
                [*self.setup.options, "--seccomp", str(call_filter), "--", "/bin/bash", "-c", WAIT, "bash"],
                executable=bwrap_args.executable(),
                env=self.setup.environment,
                cwd="/",
                pass_fds=[call_filter],
                start_new_session=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )

    @property
    def process(self) -> Process | None:
        return self._process.result()

    def reserve(self, setup: Setup, script: str, arguments: Sequence[str]) -> bool:
        # The braces keep any of it from running unless all of it arrives.
        self._script = os.fsencode(f"{{ exec < /dev/null; set -- {shlex.join(arguments)}; {script}; }}")
        if setup != self.setup or len(self._script) > MAX_SCRIPT_BYTES or b"\0" in self._script:
            return False
        if not (self._owner.acquire(blocking=False) and (process := self.process) and process.stdout):
            return False
        with suppress(OSError, IndexError):
            if os.read(process.stdout.fileno(), 1) == b"\n":
                self._inner = "/proc/" + _read(f"/proc/{process.pid}/task/{process.pid}/children").split()[0]
                self._mounts = _read(f"{self._inner}/mountinfo")
                return _is_intact(self._inner, self._mounts, setup.options)
        return False

    def begin(self) -> None:
        """Call it once the process is watched, so that a mount is either found lifted here or seen being lifted."""
        if not self.process or _read(f"{self._inner}/mountinfo") != self._mounts:
            raise UserError("A file was replaced just as the command began. It was not run, so try again.")
        self.process.feed(self._script)

    def end(self) -> None:
        self._is_over.set()
        self.join()


def _is_intact(inner: str, mounts: str, arguments: Sequence[str]) -> bool:
    """Replacing a file or a folder from outside lifts its mount, or leaves the sandbox with the old one."""
    mounted = {line.split(" ")[4] for line in mounts.split("\n")[:-1]}
    for flag, first, second in zip(arguments, arguments[1:], arguments[2:], strict=False):
        if flag in BINDS:
            source = _identity(first)
            if source != _identity(f"{inner}/root{second}") or (source and second.translate(OCTAL) not in mounted):
                return False
        elif flag == "--tmpfs" and first.translate(OCTAL) not in mounted:
            return False
    return _identity(f"{inner}/cwd") == _identity(arguments[arguments.index("--chdir") + 1])


def _read(path: str) -> str:
    return os.fsdecode(Path(path).read_bytes())


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino
