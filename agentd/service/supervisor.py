"""`agentd run`: starts every process, restarts one that dies, and takes them all along when it goes.

The roles are forked once the app is built, so that they share that memory and restart at once. That is safe only
because this process never starts a thread.
"""

import ctypes
import gc
import logging
import os
import resource
import signal
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import get_args

from filelock import FileLock, Timeout
from redis import TimeoutError as RedisTimeout

from agentd.durable import Role
from agentd.errors import UserError, explain
from agentd.llm import local
from agentd.safety import orphans
from agentd.service import connection, logs, presence, private_redis, roles, systemd
from agentd.service.app import App
from agentd.service.repair import checksums, recovery
from agentd.storage import disk
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home
from agentd.web import serving

STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
SIGNALS = {*STOPS, signal.SIGCHLD, signal.SIGALRM}
PR_SET_PDEATHSIG = 1
# Several roles import these on first use, which after the fork would cost the memory once for each.
SHARED = ("http.cookiejar", "urllib.request", "watchdog.observers")
STEADY_AFTER = 10  # seconds of life that reset the backoff
log = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    work: Callable[[], object]
    pid: int = 0
    started: float = 0
    failures: int = 0
    restart_at: float = 0

    def start(self) -> None:
        parent = os.getpid()
        gc.freeze()  # or each child's collector would copy every page that it looks at
        self.pid, self.started = os.fork(), time.monotonic()
        if self.pid:
            return
        try:
            gc.enable()
            libc = ctypes.CDLL(None)
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            libc.prctl(15, f"agentd-{self.name}".encode())  # PR_SET_NAME, for `ps`
            # Ctrl-C in a terminal goes to the whole group, but Redis has to outlive the roles.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            if self.name == "redis":
                os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            if os.getppid() == parent:
                self.work()
        except BaseException as error:
            log.error(
                "The %s failed: %s", self.name, explain(error), exc_info=not isinstance(error, UserError | OSError)
            )
        finally:
            os._exit(1)

    def has_ended(self) -> bool:
        if self.pid and os.waitpid(self.pid, os.WNOHANG)[0]:
            self.pid = 0
        return not self.pid


def run(home: Home) -> None:
    manager = systemd.Manager()
    app = roles.prepare(home, manager)
    try:
        lock = FileLock(home.lock).acquire(timeout=1)
    except Timeout:
        pid = read_text(home.pid).strip()
        raise UserError(f"agentd is already running on {home.root} (pid {pid}). `agentd stop` ends it.") from None
    with lock, serving.listen(app.settings) as listener:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        home.address.unlink(missing_ok=True)
        home.pid.write_text(f"{os.getpid()}\n")
        logs.configure(home, "supervisor", app.secrets.redact)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
        children: list[Child] = []
        try:
            _start(app, listener, children)
            _watch(home, children, partial(_vouch, home, app.settings, children, manager))
        finally:
            _stop([child for child in children if child.name != "redis"], roles.GRACE_SECONDS + 1)
            _stop(children, 1)
            if not app.settings.redis_url:
                with suppress(OSError):  # the disk may be full
                    checksums.update(home)
            orphans.end(home)
            home.pid.unlink(missing_ok=True)


def _start(app: App, listener: socket.socket, children: list[Child]) -> None:
    home, settings = app.home, app.settings

    def start(name: str, work: Callable[[], object]) -> Child:
        children.append(Child(name, work))
        children[-1].start()
        return children[-1]

    def serve_redis() -> None:
        recovery.prepare(home, settings)
        private_redis.serve(home)

    def play(role: Role) -> None:
        if role != "gateway":
            listener.close()
        roles.run(app, role, listener if role == "gateway" else None)

    if not settings.redis_url:
        private_redis.program()
        _await_redis(home, settings, start("redis", serve_redis))
    if model := local.wanted(settings):
        start("model", partial(local.serve, home, settings, model))
    for module in SHARED:
        import_module(module)
    for role in sorted(get_args(Role)):
        start(role, partial(play, role))


def _await_redis(home: Home, settings: Settings, redis: Child) -> None:
    while True:
        with systemd.no_restart(), suppress(connection.NotRunning):
            return connection.check_redis(home, settings, strictly=True)
        if signal.sigpending() & STOPS:
            raise UserError("Stopped before Redis had loaded its data.")
        if redis.has_ended():
            if (failures := redis.failures + 1) > 1:  # the second start repairs a log that the first refused
                raise private_redis.refusal(home)
            redis.failures = failures
            redis.start()
        time.sleep(0.005)


def _vouch(home: Home, settings: Settings, children: list[Child], manager: systemd.Manager) -> float:
    """Tell systemd that all is well, unless a process hangs. Returns the seconds until it should hear again."""
    if not manager.address:
        return 3600
    try:
        with connection.reach(home, settings) as redis:
            now, machine = redis.time()[0], presence.machine()
            players = (child for child in children if child.name in get_args(Role))
            is_well = all((redis.zscore(f"alive:{one.name}", f"{machine}:{one.pid}") or 0) > now for one in players)
    except UserError as problem:
        # A restart brings back neither an outside Redis nor the space on a disk.
        is_well = manager.is_ready and bool(settings.redis_url or not isinstance(problem.__cause__, RedisTimeout))
    if is_well:
        manager.alive()
    return manager.interval if manager.is_ready else 0.1


def _watch(home: Home, children: list[Child], vouch: Callable[[], float]) -> None:
    while True:
        for child in children:
            if child.pid and child.has_ended():
                child.failures = 0 if time.monotonic() - child.started > STEADY_AFTER else child.failures + 1
                child.restart_at = time.monotonic() + min(max(child.failures - 3, 0) * 0.25, 2)
                log.warning("%s", f"The {child.name} died and is restarted. {disk.fault(home)}".strip())
            if not child.pid and child.restart_at <= time.monotonic():
                child.start()
        pause = min([vouch(), *(child.restart_at - time.monotonic() for child in children if not child.pid)])
        # Not `sigtimedwait`, which returns garbage if the process was suspended past its timeout.
        signal.setitimer(signal.ITIMER_REAL, max(pause, 0.001))
        if signal.sigwait(SIGNALS) in STOPS:
            return


def _stop(children: Iterable[Child], seconds: float) -> None:
    alive = [child for child in children if child.pid]
    for number, patience in ((signal.SIGTERM, seconds), (signal.SIGKILL, 1)):
        for child in alive:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)
        deadline = time.monotonic() + patience
        while (alive := [child for child in alive if not child.has_ended()]) and time.monotonic() < deadline:
            time.sleep(0.01)
