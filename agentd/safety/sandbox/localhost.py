"""The localhost that a conversation's commands share: a network namespace that lasts while one of them runs.

The worker holds it by descriptors, so it cannot outlive the worker. A file, locked meanwhile, tells other processes
where it is.
"""

import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.addresses import PREVIEW_HOST, Network
from agentd.safety.sandbox import bwrap_args, forward, launch
from agentd.safety.sandbox.proxy import Proxy
from agentd.safety.sandbox.watchdog import ProcessTable
from agentd.storage.home import Home

TCP_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")
NOTHING_RUNS = "No background command is running in this conversation. Ask me to start the server first."


@dataclass
class Namespace:
    paths: list[str]  # of its user namespace and its network namespace
    held: ExitStack
    ports: set[int] = field(default_factory=set)  # one for the proxy of each command in it


class Localhosts:
    def __init__(self, home: Home) -> None:
        self.folder = home.local / "sandbox/localhosts"
        self._lock = threading.Lock()
        self._open: dict[str, Namespace] = {}

    @contextmanager
    def join(self, chat: str, create: bool) -> Iterator[tuple[list[str], int]]:
        """What to put before a command to run it there, which is nothing if there is none, and a port for its proxy."""
        with self._lock:
            if create and chat not in self._open and can_share():
                self._open[chat] = self._create(chat)
            if shared := self._open.get(chat):
                shared.ports.add(port := next(port for port in count(launch.PORT) if port not in shared.ports))
        if not shared:
            yield [], launch.PORT
            return
        try:
            yield _entering(shared.paths), port
        finally:
            with self._lock:
                shared.ports.remove(port)
                if not shared.ports:
                    self._open.pop(chat).held.close()

    def preview(self, chat: str, port: int, python: str) -> str:
        """Serve one of its ports on this machine until its last command ends. Returns the address."""
        with ExitStack() as stack:
            try:
                file = stack.enter_context(self._file(chat).open())
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                command = [*_entering(file.read().split()), python, "-IS", forward.__file__, str(port)]
            except FileNotFoundError:
                raise UserError(NOTHING_RUNS) from None
            else:
                raise UserError(NOTHING_RUNS)
            if subprocess.run(command, cwd="/", env={}, capture_output=True, check=False).returncode:
                raise UserError(f"Nothing listens on port {port} in this conversation's sandbox.")
            try:
                listener = stack.enter_context(socket.create_server((PREVIEW_HOST, port)))
            except OSError:
                listener = stack.enter_context(socket.create_server((PREVIEW_HOST, 0)))
            # Opened here, they go on showing the machine's sockets to a process in another namespace.
            tables = [stack.enter_context(table.open()) for table in TCP_TABLES if table.exists()]
            passed, quiet = [listener.fileno(), file.fileno(), *(each.fileno() for each in tables)], subprocess.DEVNULL
            command += map(str, [os.getuid(), *passed])
            process = subprocess.Popen(
                command, cwd="/", env={}, pass_fds=passed, stdin=quiet, stdout=quiet, stderr=quiet, process_group=0
            )
            threading.Thread(target=process.wait, daemon=True).start()
            return f"http://{PREVIEW_HOST}:{listener.getsockname()[1]}/"

    def _file(self, chat: str) -> Path:
        return self.folder / hashlib.sha256(chat.encode()).hexdigest()[:16]

    def _create(self, chat: str) -> Namespace:
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            paths = stack.enter_context(_namespace())
            self._file(chat).unlink(missing_ok=True)
            file = stack.enter_context(self._file(chat).open("w"))
            stack.callback(self._file(chat).unlink, missing_ok=True)
            print(*paths, file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_SH)
            return Namespace(paths, stack.pop_all())


class SharedProxy(Proxy):
    """On a shared localhost, it serves only its own command, so that no other can use that command's grants."""

    def __init__(self, network: Network, is_granted: Callable[[str], bool]) -> None:
        super().__init__(network, is_granted)
        self.pid: Future[int] = Future()

    def _forward(self, client: socket.socket) -> None:
        if _comes_from(self.pid.result(), client):
            super()._forward(client)


def _comes_from(pid: int, client: socket.socket) -> bool:
    """Whether a connection was made by this process or one below it."""
    source, target = forward.hex_address(client.getpeername()), f"0100007F:{client.getsockname()[1]:04X}"
    sockets = set()
    for table in ("tcp", "tcp6"):  # Java connects from an IPv6 socket
        with suppress(OSError):
            for row in map(str.split, Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]):
                if row[1].endswith(source) and row[2].endswith(target):
                    sockets.add(f"socket:[{row[9]}]")
    for each in ProcessTable.read().tree(pid):
        with suppress(OSError):
            for descriptor in Path(f"/proc/{each}/fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) in sockets:
                        return True
    return False


@cache
def can_share() -> bool:
    """It takes `nsenter`, and a user namespace inside another."""
    with suppress(OSError), _namespace() as paths:
        trial = [*_entering(paths), bwrap_args.executable() or "bwrap", *bwrap_args.system(), "--share-net", "true"]
        return not subprocess.run(trial, capture_output=True, check=False).returncode
    return False


@contextmanager
def _namespace() -> Iterator[list[str]]:
    command = [bwrap_args.executable() or "bwrap", "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
    command += ["/bin/sh", "-c", "echo $$; read _"]
    with ExitStack() as stack:
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, text=True) as maker:
            assert maker.stdout
            pid = maker.stdout.readline().strip() or "none"
            held = [stack.enter_context(Path(f"/proc/{pid}/ns/{kind}").open("rb")) for kind in ("user", "net")]
        yield [f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in held]


def _entering(paths: Sequence[str]) -> list[str]:
    nsenter = shutil.which("nsenter", path=":".join(bwrap_args.SYSTEM_PATH)) or "/usr/bin/nsenter"
    return [nsenter, "--preserve-credentials", f"--user={paths[0]}", f"--net={paths[1]}"]
