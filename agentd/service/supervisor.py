"""`agentd run`: starts every process, restarts one that dies, and takes them all along when it goes.

The roles are forked once the app is built, so that they share that memory and restart at once. That is safe only
because this process never starts a thread.
"""

import ctypes
import gc
import logging
import math
import os
import resource
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module

from filelock import FileLock, Timeout
from redis import TimeoutError as RedisTimeout

from agentd.durable import Engine, Role
from agentd.durable.presence import ROLES, Presence, process_name
from agentd.errors import UserError, explain
from agentd.llm import local
from agentd.safety.sandbox import orphans
from agentd.service import build, connection, heap, logs, private_redis, roles, systemd
from agentd.service.app import App
from agentd.service.listener import listen
from agentd.service.repair import checksums, recovery
from agentd.storage import disk
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home

STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
RELOAD = signal.SIGUSR1  # from a role: a changed setting needs a restart
START_SIDECAR = signal.SIGUSR2  # from the gateway: a function is due
SIGNALS = {*STOPS, RELOAD, START_SIDECAR, signal.SIGCHLD, signal.SIGALRM}
PR_SET_PDEATHSIG, PR_SET_NAME = 1, 15
STEADY_AFTER = 10  # seconds of life that reset the backoff
# Several roles load these. Loaded before the fork, they are in memory once.
SHARED_MODULES = ("agentd.storage.watch", "anyio", "celery.app.amqp", "httpcore2", "kombu.transport.redis")
log = logging.getLogger(__name__)


@dataclass
class Child:
    name: str
    work: Callable[[], object]
    pid: int = 0
    started: float = 0
    failures: int = 0
    restart_at: float = 0  # infinite while it is not needed

    def start(self) -> None:
        # A lock that another thread held at the fork would stay locked in the child for ever.
        assert threading.active_count() == 1, f"The supervisor has threads: {threading.enumerate()}"
        parent = os.getpid()
        gc.freeze()  # or each child's collector would copy every page that it looks at
        self.pid, self.started = os.fork(), time.monotonic()
        if self.pid:
            return
        try:
            gc.enable()
            libc = ctypes.CDLL(None)
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            libc.prctl(PR_SET_NAME, f"agentd-{self.name}".encode())  # for `ps`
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
            if self.name == "redis":
                with suppress(ProcessLookupError):  # a fork that rewrites the log keeps the clients' sockets open
                    os.killpg(self.pid, signal.SIGKILL)
            self.pid = 0
        return not self.pid


def run(home: Home, serve_http: roles.HttpServer) -> None:
    manager = systemd.Manager()
    app = roles.prepare(home, manager)
    try:
        lock = FileLock(home.lock).acquire(timeout=1)
    except Timeout:
        pid = read_text(home.pid).strip()
        raise UserError(f"agentd is already running on {home.root} (pid {pid}). `agentd stop` ends it.") from None
    with lock, listen(app.settings) as listener:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        home.address.unlink(missing_ok=True)
        home.pid.write_text(f"{os.getpid()}\n")
        logs.configure(home, "supervisor", app.secrets.redact)
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(max_files, 65536), max_files))
        children: list[Child] = []
        try:
            _start_redis(home, app.settings, children)
            _save_memory()  # while Redis loads its data
            if not app.settings.redis_url:
                _await_redis(home, app.settings, children[0])
            _start(app, listener, serve_http, children)
            while _watch(home, children, partial(_notify_systemd, home, app.settings, children, manager)):
                if app.configuration.has_changed():  # each role asks, and the first has been answered
                    app = _reload(app, listener, serve_http, children)
        finally:
            _stop([child for child in children if child.name != "redis"], roles.GRACE_SECONDS + 1)
            _stop(children, 1)
            if not app.settings.redis_url:
                with suppress(OSError):  # the disk may be full
                    checksums.update(home)
            orphans.end(home)
            with suppress(OSError):
                app.sandbox.guard.recover()
            home.pid.unlink(missing_ok=True)


def _save_memory() -> None:
    for name in SHARED_MODULES:
        import_module(name)
    heap.share_one_heap()


def _reload(app: App, listener: socket.socket, serve_http: roles.HttpServer, children: list[Child]) -> App:
    """Restart the roles on the new settings. Redis and the socket stay, so a request meanwhile only waits."""
    try:
        settings = build.load_settings(app.home).model_copy(update={"redis_url": app.settings.redis_url})
        app = build.build(app.home, settings)
    except UserError as error:
        log.error("The settings were not applied: %s", error)
        return app
    _stop([child for child in children if child.name != "redis"], roles.GRACE_SECONDS + 1)
    children[:] = [child for child in children if child.name == "redis"]
    _start(app, listener, serve_http, children)
    return app


def _start_redis(home: Home, settings: Settings, children: list[Child]) -> None:
    def serve_redis() -> None:
        private_redis.remove_drafts(home)
        recovery.prepare(home, settings)
        private_redis.serve(home)

    if not settings.redis_url:
        private_redis.program()
        children.append(redis := Child("redis", serve_redis))
        redis.start()


def _start(app: App, listener: socket.socket, serve_http: roles.HttpServer, children: list[Child]) -> None:
    home, settings = app.home, app.settings

    def start(name: str, work: Callable[[], object]) -> None:
        children.append(Child(name, work))
        children[-1].start()

    def run_role(role: Role) -> None:
        if role != "gateway":
            listener.close()
        roles.run(
            app,
            role,
            listener if role == "gateway" else None,
            serve_http,
            restart=partial(os.kill, os.getppid(), RELOAD),
            start_sidecar=partial(os.kill, os.getppid(), START_SIDECAR),
        )

    if model := local.wanted(settings):
        start("model", partial(local.serve, home, settings, model))
    start("worker", partial(run_role, "worker"))
    start("gateway", partial(run_role, "gateway"))
    # Most homes run no function. With an outside Redis, another machine's gateway could not ask for the sidecar.
    children.append(Child("sidecar", partial(run_role, "sidecar"), restart_at=0 if settings.redis_url else math.inf))


def _await_redis(home: Home, settings: Settings, redis: Child) -> None:
    while True:
        with systemd.no_restart(), suppress(connection.NotRunning):
            return connection.check_redis(home, settings, strictly=True)
        if signal.sigpending() & STOPS:
            raise UserError("Stopped before Redis had loaded its data.")
        if redis.has_ended():
            if redis.failures:  # the second start repairs a log that the first refused
                raise private_redis.refusal(home)
            redis.failures += 1
            redis.start()
        time.sleep(0.005)


def _notify_systemd(home: Home, settings: Settings, children: list[Child], manager: systemd.Manager) -> float:
    """Tell systemd that all is well, unless a process hangs. Returns the seconds until it should hear again."""
    if not manager.address:
        return 3600
    try:
        with connection.reach(home, settings) as redis:
            presence = Presence(Engine(redis))
            pids = {child.name: child.pid for child in children if child.restart_at < math.inf}
            needed = [role for role in ROLES if role in pids]
            is_well = all(pids[role] and presence.is_alive(role, process_name(pids[role])) for role in needed)
    except UserError as error:
        # A restart brings back neither an outside Redis nor the space on a disk.
        is_well = manager.is_ready and bool(settings.redis_url or not isinstance(error.__cause__, RedisTimeout))
    if is_well:
        manager.alive()
    return manager.interval if manager.is_ready else 0.1


def _watch(home: Home, children: list[Child], notify: Callable[[], float]) -> bool:
    """Until a signal to stop, or to reload, for which it returns True."""
    while True:
        for child in children:
            if child.pid and child.has_ended():
                child.failures = 0 if time.monotonic() - child.started > STEADY_AFTER else child.failures + 1
                child.restart_at = time.monotonic() + min(max(child.failures - 3, 0) * 0.25, 2)
                log.warning("%s", f"The {child.name} died and is restarted. {disk.fault(home)}".strip())
            if not child.pid and child.restart_at <= time.monotonic():
                child.start()
        pause = min([notify(), *(child.restart_at - time.monotonic() for child in children if not child.pid)])
        # Not `sigtimedwait`, which returns garbage if the process was suspended past its timeout.
        signal.setitimer(signal.ITIMER_REAL, max(pause, 0.001))
        # Lower signal numbers are delivered first, so an alarm that is always pending would hide SIGTERM.
        received = signal.sigwait(SIGNALS)
        if received in STOPS or signal.sigpending() & STOPS:
            return False
        if received == RELOAD:
            return True
        if received == START_SIDECAR:
            for child in children:
                if child.restart_at == math.inf:
                    child.restart_at = 0


def _stop(children: Iterable[Child], seconds: float) -> None:
    alive = [child for child in children if child.pid]
    for number, timeout in ((signal.SIGTERM, seconds), (signal.SIGKILL, 1)):
        for child in alive:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)
        deadline = time.monotonic() + timeout
        while (alive := [child for child in alive if not child.has_ended()]) and time.monotonic() < deadline:
            time.sleep(0.01)
