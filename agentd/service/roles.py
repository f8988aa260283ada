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
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import httpx2

from agentd.durable import Role
from agentd.durable.clock import keep_time
from agentd.durable.diagnostics import await_queued
from agentd.durable.presence import ROLES, Presence, process_name
from agentd.durable.runner import Runner
from agentd.errors import UserError
from agentd.llm.models import preload
from agentd.safety.sandbox import orphans
from agentd.service import broker, build, connection, liveness, logs, systemd
from agentd.service.app import App
from agentd.service.listener import listen, url_of
from agentd.service.restarting import Restarter, start_again
from agentd.storage import disk
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

HttpServer = Callable[[App, socket.socket], Awaitable[None]]  # `web/` sits above this package, so the CLI passes it in

GRACE_SECONDS = 2.5
GATEWAY_THREADS = 64
log = logging.getLogger(__name__)


def prepare(home: Home, manager: systemd.Manager) -> App:
    """Check the settings and build the app. Under systemd, wait out a full disk or an unreachable Redis."""
    with systemd.no_restart():
        settings = build.load_settings(home)
        while manager.address and (full := disk.fault(home)):
            manager.wait(full)
        home.create()
        while settings.redis_url:
            try:
                connection.check_redis(home, settings, strictly=True)
                break
            except connection.Unreachable as error:
                if not manager.address:
                    raise
                manager.wait(str(error))
        return build.build(home, settings)


def run_alone(home: Home, role: str, serve_http: HttpServer) -> NoReturn:
    """Run one role with no supervisor, as on one of several machines."""
    environment = dict(os.environ)  # before systemd's variables are taken out
    manager = systemd.Manager()
    app = prepare(home, manager)
    with systemd.no_restart():
        if not app.settings.redis_url:
            raise UserError(
                f"A {role} on its own needs AGENTD_REDIS_URL. `agentd run` starts everything on one machine."
            )
    listener = listen(app.settings) if role == "gateway" else None
    run(app, ROLES[ROLES.index(role)], listener, serve_http, manager.alive, then=partial(start_again, environment))


def run(
    app: App,
    role: Role,
    listener: socket.socket | None,
    serve_http: HttpServer,
    on_beat: Callable[[], object] = lambda: None,
    restart: Callable[[], object] | None = None,
    then: Callable[[], object] = lambda: None,
    start_sidecar: Callable[[], object] | None = None,
) -> NoReturn:
    """Work until SIGTERM, then hand back every run. Only the gateway has a `listener`.

    When a setting needs a restart, `restart` asks the supervisor for it. With none, the role stops and calls `then`.
    The gateway calls `start_sidecar` when the first function is due.
    """
    stopping, terminated = threading.Event(), threading.Event()

    def terminate(*_: object) -> None:
        terminated.set()
        stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, terminate)
    restarter = Restarter(app, restart or stopping.set)

    def beat() -> None:
        on_beat()
        restarter.check()

    home, settings = app.home, app.settings
    logs.configure(home, role, app.secrets.redact)
    runner, presence = Runner(app.engine, process_name(), settings.runs.lease), Presence(app.engine)
    orphans.end(home)
    if role == "worker":
        with suppress(OSError):  # the disk may be full
            app.sandbox.guard.recover()
    presence.release_dead(role, alone=not settings.redis_url)
    presence.join(role, runner.owner)
    if role == "worker":  # after the fork, since only this process needs the SDK
        preload(settings)
    if role == "gateway":  # Telegram's library then uses the HTTP client that is loaded anyway, and not a second one
        httpx2.alias_httpx()
    gc.freeze()  # what is loaded by now stays, so no collection need look at it
    gc.set_threshold(700)  # back to Python's default, which the command line raised for the imports

    celery = broker.celery_for(connection.redis_url(home, settings))
    threads = {"worker": settings.runs.threads, "sidecar": settings.functions.threads}.get(role, GATEWAY_THREADS)
    ready = threading.Event()
    services: list[Callable[[], Any]] = [
        runner.keep_leases,
        partial(liveness.beat, runner, role, threads, ready, beat),
        *(daemon.run for daemon in app.features.daemons if daemon.role == role),
    ]
    if app.engine.syncer:
        services.append(app.engine.syncer.keep_synced)
    if listener:
        services.append(_clock(app, runner, celery))
        if start_sidecar:
            services.append(partial(_start_sidecar_on_need, app, start_sidecar))
        coroutines = [service for service in services if inspect.iscoroutinefunction(service)]
        services = [service for service in services if service not in coroutines]
        main = partial(_serve, app, listener, serve_http, coroutines, ready)
    else:
        main = partial(broker.consume, celery, role, threads, runner.execute, ready.set)
    for service in services:
        threading.Thread(target=_keep_running, args=[service], daemon=True).start()
    failed = _start_main(main, stopping)

    stopping.wait()
    try:
        runner.stop(GRACE_SECONDS)
        presence.leave(role, runner.owner)
        if not (terminated.is_set() or failed.is_set()):
            then()
    finally:
        # Threads may be deep in commands or streams, and whatever they hold is already handed back.
        os._exit(failed.is_set())


def _start_sidecar_on_need(app: App, start_sidecar: Callable[[], object]) -> None:
    """Wait for the first function. But if a sidecar died without leaving, start one now, to hand back its runs."""
    if not Presence(app.engine).has_joined("sidecar"):
        await_queued(app.engine, "sidecar")
    start_sidecar()


def _start_main(work: Callable[[], object], stopping: threading.Event) -> threading.Event:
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


def _keep_running(service: Callable[[], object]) -> None:
    while True:
        try:
            service()
            return
        except Exception as error:
            logs.report(error)
            time.sleep(1)


async def _keep_awaiting(service: Callable[[], Any]) -> None:
    while True:
        try:
            await service()
            return
        except Exception as error:
            logs.report(error)
            await asyncio.sleep(1)


def _clock(app: App, runner: Runner, celery: Any) -> Callable[[], None]:
    """The pool is made outside the clock, so that restarting the clock does not wait for an upload in flight."""
    pool = ThreadPoolExecutor(GATEWAY_THREADS)

    def dispatch(run: str, queue: str) -> None:
        # The outbox needs this process's connections to the channels, so its runs never leave it.
        if queue == "gateway":
            pool.submit(runner.execute, run)
        else:
            broker.send(celery, run, queue)

    return partial(keep_time, app.engine, dispatch)


def _serve(
    app: App,
    listener: socket.socket,
    serve_http: HttpServer,
    coroutines: list[Callable[[], Any]],
    ready: threading.Event,
) -> None:
    server, url = serve_http(app, listener), url_of(listener)

    async def serve() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        _keep_running(partial(write_atomically, app.home.address, json.dumps({"url": url, "token": app.token})))
        log.info("Listening on %s", url)
        ready.set()
        await asyncio.gather(server, *map(_keep_awaiting, coroutines))

    asyncio.run(serve())
