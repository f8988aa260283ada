"""The checks of `agentd doctor`. The text of a failure holds its fix."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import get_args

from redis import RedisError

from agentd.durable import Role, diagnostics
from agentd.errors import UserError, explain
from agentd.llm.base import Blocked
from agentd.service import build, connection, offline, owner_files
from agentd.service.app import App
from agentd.service.checks import check_environment, findings
from agentd.service.models import PROBE, Finding, ProbeInput
from agentd.service.status import roles
from agentd.storage import disk
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home, check_format

QUEUE_TIMEOUT, MODEL_TIMEOUT = 10, 60
FULL, LOW = 50_000_000, 1_000_000_000  # free bytes
MAX_SKEW = 5


def examine(home: Home, call_model: bool) -> Iterator[Finding]:
    """Stops after a failed check that later ones depend on."""
    check = "config"
    try:
        if not home.exists():
            raise UserError(f"{home.root} is not set up. Run `agentd setup`.")
        check_format(read_text(home.root / "format"), str(home.root))
        settings = build.load_settings(home)
        build.secrets_of(home, settings).stored()
        app = build.build(home, settings)
        faults = _file_faults(app)
        yield from findings(check, faults, str(home.config) if home.config.exists() else "The defaults")
        if not (settings.http.token or "").strip() and not home.has_token():
            yield Finding("token", "failed", f"{home.token} holds no token. Restart agentd, which writes a new one.")
        yield _zone(settings)
        yield _disk(home)
        check = "redis"
        with offline.redis_running(home, settings):
            connection.check_redis(home, settings, strictly=True)
            yield _redis(app)
            check = "other"
            yield from _daemon(app, call_model)
    except (UserError, OSError) as error:
        yield Finding(check, "failed", explain(error))
    except RedisError as error:
        yield Finding("redis", "failed", f"Redis stopped answering ({error}). See `agentd logs`.")


def _zone(settings: Settings) -> Finding:
    text = f"{settings.timezone}, where it is {datetime.now(settings.zone):%H:%M}"
    if "timezone" not in settings.model_fields_set and settings.timezone in ("UTC", "Etc/UTC"):
        return Finding("time zone", "warning", f"{text}. If that is not your time, set `timezone` in config.toml.")
    return Finding("time zone", "ok", text)


def _disk(home: Home) -> Finding:
    free, folder = min((shutil.disk_usage(path).free, path) for path in (home.root, home.local) if path.exists())
    text = f"{free / 1e9:.2f} GB free for {folder}"
    if free < LOW:
        return Finding("disk", "failed" if free < FULL else "warning", f"Only {text}. Free some space.")
    return Finding("disk", "ok", text)


def _redis(app: App) -> Finding:
    if abs(skew := app.engine.now() - time.time()) > MAX_SKEW:
        return Finding("redis", "warning", f"Its clock is {abs(skew):.0f} s from this machine's. Run NTP on both.")
    sync = diagnostics.fsync_policy(app.engine)
    if sync == "no" and app.engine.syncer:
        app.engine.sync()
        return Finding("redis", "ok", "Its log is synced before anything depends on it, and it evicts nothing")
    if sync != "always":
        text = f"`appendfsync` is {sync}, so a power cut may lose accepted work. Set `appendfsync always`."
        return Finding("redis", "warning", text)
    return Finding("redis", "ok", "It syncs every write and evicts nothing")


def _daemon(app: App, call_model: bool) -> Iterator[Finding]:
    is_running, from_worker = any(roles(app).values()), list[Finding]()
    if is_running:
        queue, from_worker = _probe(app, call_model)
    else:
        queue = [Finding("queue", "failed", "agentd is not running. Start it with `agentd` or `agentd run`.")]
    broken = app.skills.catalog().broken
    skills = [f"The skill {entry.name} does not load. {why}" for entry, why in broken.items()]
    functions = [f"{problem} `agentd functions` has more." for problem in app.functions.problems()]
    found = [
        *queue,
        *(from_worker or check_environment(app, call_model and not app.settings.model.startswith("local:"))),
        *_channels(app, is_running),
        *findings("functions", functions, "None is broken"),
        *findings("skills", skills, "None is broken"),
    ]
    yield from found
    # Leave out what is already reported, and this shell's own keys and sandbox, which may differ from the daemon's.
    told = " ".join([*(finding.text for finding in found), *_own_faults(app), *_file_faults(app)])
    for problem in (problem for problem in app.features.problems() if problem not in told):
        yield Finding("other", "warning", problem)


def _file_faults(app: App) -> list[str]:
    return owner_files.faults(owner_files.files(app, app.mcp.servers.file))


def _own_faults(app: App) -> Iterator[str]:
    yield app.sandbox.fault() or ""
    try:
        app.models.key(app.settings.model)
    except Blocked as blocked:
        yield str(blocked)


def _channels(app: App, is_running: bool) -> list[Finding]:
    if not (names := ", ".join(app.channels.enabled)):
        return [Finding("channels", "ok", "None is on")]
    if not is_running:
        return [Finding("channels", "warning", f"Start agentd to check {names}.")]
    faults = [fault for fault in app.features.faults() if fault != disk.FULL]
    return findings("channels", faults, f"Receiving from {names}")


def _probe(app: App, call_model: bool) -> tuple[list[Finding], list[Finding]]:
    """A run through each queue. One more reports on a worker's environment, which may differ from this shell's."""
    engine, started = app.engine, time.monotonic()
    probes = {role: engine.spawn(replace(PROBE, queue=role), None) for role in get_args(Role)}
    stuck = [role for role, id in probes.items() if _result(app, id, started + QUEUE_TIMEOUT) is None]
    fix = "Restart agentd, and see `agentd logs`."
    problems = [f"No {role} took a run within {QUEUE_TIMEOUT} s. {fix}" for role in stuck]
    queue = findings("queue", problems, f"A run went through each role in {time.monotonic() - started:.2f} s")
    if "worker" in stuck:
        return queue, []
    from_worker = _result(app, engine.spawn(PROBE, ProbeInput(model=call_model)), time.monotonic() + MODEL_TIMEOUT)
    if from_worker is None:
        return queue, [Finding("model", "failed", f"No answer came in {MODEL_TIMEOUT} s. See `agentd logs`.")]
    return queue, from_worker


def _result(app: App, id: str, deadline: float) -> list[Finding] | None:
    """None if the probe failed, or was cancelled at the deadline."""
    while not (run := app.engine.find(id)).finished:
        if time.monotonic() > deadline:
            with app.engine.batch() as tx:
                tx.cancel(id)
        time.sleep(0.01)
    return PROBE.result_of(run) if run.status == "completed" else None
