"""What the gateway, the worker and the sidecar each do."""

import asyncio
import gc
import inspect
import json
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NoReturn, get_args

from redis import RedisError

from agentd.durable import Role
from agentd.durable.clock import keep_time
from agentd.durable.runner import Runner
from agentd.errors import UserError, explain
from agentd.llm.models import preload
from agentd.safety import orphans
from agentd.service import broker, build, connection, logs, presence, systemd
from agentd.service.app import App
from agentd.storage import config, disk
from agentd.storage.files import write_atomically
from agentd.storage.home import Home
from agentd.web import serving
from agentd.web.server import application

GRACE_SECONDS = 2.5
GATEWAY_THREADS = 64
log = logging.getLogger(__name__)


def prepare(home: Home, manager: systemd.Manager) -> App:
    """Check what no restart would mend. A service waits for what may pass: a full disk, or an outside Redis."""
    with systemd.no_restart():
        settings = config.load(home)
        while manager.address and (full := disk.fault(home)):
            manager.wait(full)
        home.create()
        while settings.redis_url:
            try:
                connection.check_redis(home, settings, strictly=True)
                break
            except connection.Unreachable as problem:
                if not manager.address:
                    raise
                manager.wait(str(problem))
        return build.build(home, settings)


def run_alone(home: Home, role: str) -> NoReturn:
    manager = systemd.Manager()
    app = prepare(home, manager)
    with systemd.no_restart():
        if not app.settings.redis_url:
            raise UserError(
                f"A {role} on its own needs AGENTD_REDIS_URL. `agentd run` starts everything on one machine."
            )
    roles: dict[str, Role] = {name: name for name in get_args(Role)}
    run(app, roles[role], serving.listen(app.settings) if role == "gateway" else None, manager.alive)


def run(app: App, role: Role, listener: socket.socket | None, on_beat: Callable[[], object] = object) -> NoReturn:
    """Work until SIGTERM, then hand back every run."""
    gc.set_threshold(700)  # Python's own, which the command line raises
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    home, settings = app.home, app.settings
    logs.configure(home, role, app.secrets.redact)
    runner = Runner(app.engine, f"{presence.machine()}:{os.getpid()}", settings.runs.lease)
    orphans.end(home)
    presence.release_dead(app.engine, role, alone=not settings.redis_url)
    app.engine.query("ZADD", f"alive:{role}", app.engine.now() - 1, runner.owner)
    if role == "worker":  # after the fork, since only this process needs the SDK
        preload(settings)

    celery = broker.celery_for(connection.redis_url(home, settings))
    threads = {"worker": settings.runs.threads, "sidecar": settings.functions.threads}.get(role, GATEWAY_THREADS)
    ready = threading.Event()
    services: list[Callable[[], Any]] = [
        runner.keep_leases,
        partial(presence.beat, runner, role, threads, ready, on_beat),
    ]
    services += [partial(_rotate_logs, home), *(daemon.run for daemon in app.features.daemons if daemon.role == role)]
    if listener:
        services += [_clock(app, runner, celery), partial(_chores, app)]
        coroutines = [service for service in services if inspect.iscoroutinefunction(service)]
        services = [service for service in services if service not in coroutines]
        main = partial(_serve, app, listener, coroutines, ready)
    else:
        main = partial(broker.consume, celery, role, threads, runner.execute, ready.set)
    for service in services:
        threading.Thread(target=_keep_running, args=[service], daemon=True).start()
    failed = _vital(main, stopping)

    stopping.wait()
    try:
        runner.stop(GRACE_SECONDS)
        app.engine.query("ZREM", f"alive:{role}", runner.owner)
    finally:
        # Threads may be deep in commands or streams, and whatever they hold is already handed back.
        os._exit(failed.is_set())


def _vital(work: Callable[[], object], stopping: threading.Event) -> threading.Event:
    """Run it in a thread, and stop the process if it ever ends."""
    failed = threading.Event()

    def run() -> None:
        try:
            work()
        except BaseException:
            log.exception("The main work of this process ended")
        failed.set()
        stopping.set()

    threading.Thread(target=run, daemon=True).start()
    return failed


def _report(error: Exception) -> None:
    log.warning("%s", explain(error), exc_info=not isinstance(error, UserError | RedisError | OSError))


def _keep_running(service: Callable[[], object]) -> None:
    while True:
        try:
            service()
            return
        except Exception as error:
            _report(error)
            time.sleep(1)


async def _keep_awaiting(service: Callable[[], Any]) -> None:
    while True:
        try:
            await service()
            return
        except Exception as error:
            _report(error)
            await asyncio.sleep(1)


def _clock(app: App, runner: Runner, celery: Any) -> Callable[[], None]:
    """The threads outlive a restart of the clock, which must not wait for the uploads that they run."""
    here = ThreadPoolExecutor(GATEWAY_THREADS)

    def nudge(run: str, queue: str) -> None:
        # The outbox needs this process's connections to the channels, so its runs never leave it.
        if queue == "gateway":
            here.submit(runner.execute, run)
        else:
            broker.nudge(celery, run, queue)

    return partial(keep_time, app.engine, nudge)


def _rotate_logs(home: Home) -> None:
    while True:
        logs.rotate(home)
        time.sleep(60)


def _chores(app: App) -> None:
    due = [0.0] * len(app.features.periodic_tasks)
    while True:
        for index, task in enumerate(app.features.periodic_tasks):
            if due[index] <= time.monotonic():
                due[index] = time.monotonic() + task.seconds
                try:
                    task.run()
                except Exception as error:
                    _report(error)
        time.sleep(max(min(due) - time.monotonic(), 0))


def _serve(app: App, listener: socket.socket, coroutines: list[Callable[[], Any]], ready: threading.Event) -> None:
    server, url = serving.Server(application(app)), serving.url_of(listener)

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        _keep_running(partial(write_atomically, app.home.address, json.dumps({"url": url, "token": app.token})))
        log.info("Listening on %s", url)
        ready.set()
        await asyncio.gather(server.serve([listener]), *map(_keep_awaiting, coroutines))

    asyncio.run(serve())
