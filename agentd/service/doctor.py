"""The checks of `agentd doctor`. The text of a failure holds its fix."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, get_args

from redis import RedisError, ResponseError

from agentd.channels.links import Links
from agentd.durable import Role
from agentd.errors import UserError, explain
from agentd.llm.base import Blocked, Unavailable
from agentd.llm.entries import Request, Result, ToolSpec, UserEntry
from agentd.llm.spending import Payer
from agentd.loop.core import Core
from agentd.service import build, connection, offline, owner_files
from agentd.service.app import App
from agentd.service.operating import PROBE
from agentd.storage import config, disk
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home, check_format
from agentd.web.status import roles

QUEUE_SECONDS, MODEL_SECONDS = 10, 60
FULL, LOW = 50_000_000, 1_000_000_000
MAX_SKEW = 5
TEST_TOOL = ToolSpec(
    name="door_code", description="Gives the door code.", parameters={"type": "object", "properties": {}}
)
TEST_QUESTION = "Call the door_code tool, then tell me the code."


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    text: str


def examine(home: Home, call_model: bool) -> Iterator[Finding]:
    """A check that others rest on ends the examination when it fails."""
    check = "config"
    try:
        if not home.exists():
            raise UserError(f"{home.root} is not set up. Run `agentd setup`.")
        check_format(read_text(home.root / "format"), str(home.root))
        settings = config.load(home)
        build.secrets_of(home, settings).stored()
        app = build.build(home, settings)
        faults = owner_files.faults(owner_files.files(app, app.mcp.servers.file))
        yield from _each(check, faults, str(home.config) if home.config.exists() else "The defaults")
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
    sync = "unknown"
    with suppress(ResponseError):  # CONFIG is forbidden
        sync = app.engine.redis.config_get("appendfsync").get("appendfsync") or sync
    if sync != "always":
        text = f"`appendfsync` is {sync}, so a power cut may lose accepted work. Set `appendfsync always`."
        return Finding("redis", "warning", text)
    return Finding("redis", "ok", "It syncs every write and evicts nothing")


def _daemon(app: App, call_model: bool) -> Iterator[Finding]:
    is_running, inside = any(roles(app).values()), list[Finding]()
    if is_running:
        queue, inside = _probe(app, call_model)
    else:
        queue = [Finding("queue", "failed", "agentd is not running. Start it with `agentd` or `agentd run`.")]
    broken = app.skills.catalog().broken
    skills = [f"The skill {entry.name} does not load. {why}" for entry, why in broken.items()]
    functions = [f"{problem} `agentd functions` has more." for problem in app.functions.problems()]
    found = [
        *queue,
        *(inside or surroundings(app, call_model and not app.settings.model.startswith("local:"))),
        *_channels(app, is_running),
        *_each("functions", functions, "None is broken"),
        *_each("skills", skills, "None is broken"),
    ]
    yield from found
    # What this shell finds of keys and the sandbox does not count once the daemon has spoken for itself.
    told = " ".join(
        [
            *(finding.text for finding in found),
            *_own_faults(app),
            *owner_files.faults(owner_files.files(app, app.mcp.servers.file)),
        ]
    )
    for problem in (problem for problem in app.features.problems() if problem not in told):
        yield Finding("other", "warning", problem)


def _own_faults(app: App) -> Iterator[str]:
    yield app.sandbox.fault() or ""
    try:
        app.models.key(app.settings.model)
    except Blocked as blocked:
        yield str(blocked)


def _each(check: str, problems: list[str], otherwise: str) -> list[Finding]:
    return [Finding(check, "failed", problem) for problem in problems] or [Finding(check, "ok", otherwise)]


def _channels(app: App, is_running: bool) -> list[Finding]:
    if not (names := ", ".join(app.part(Links))):
        return [Finding("channels", "ok", "None is on")]
    if not is_running:
        return [Finding("channels", "warning", f"Start agentd to check {names}.")]
    faults = [fault for fault in app.features.faults() if fault != disk.FULL]
    return _each("channels", faults, f"Receiving from {names}")


def _probe(app: App, call_model: bool) -> tuple[list[Finding], list[Finding]]:
    """A run through each queue. One more reports on a worker's surroundings, which may differ from this shell's."""
    engine, started = app.engine, time.monotonic()
    probes = {role: engine.spawn(replace(PROBE, queue=role), None) for role in get_args(Role)}
    stuck = [role for role, id in probes.items() if _result(app, id, started + QUEUE_SECONDS) is None]
    fix = "Restart agentd, and see `agentd logs`."
    problems = [f"No {role} took a run within {QUEUE_SECONDS} s. {fix}" for role in stuck]
    queue = _each("queue", problems, f"A run went through each role in {time.monotonic() - started:.2f} s")
    if "worker" in stuck:
        return queue, []
    inside = _result(app, engine.spawn(PROBE, {"model": call_model}), time.monotonic() + MODEL_SECONDS)
    if inside is None:
        return queue, [Finding("model", "failed", f"No answer came in {MODEL_SECONDS} s. See `agentd logs`.")]
    return queue, [Finding(**fields) for fields in inside]


def _result(app: App, id: str, deadline: float) -> Any:
    while not (run := app.engine.find(id)).finished:
        if time.monotonic() > deadline:
            with app.engine.batch() as tx:
                tx.cancel(id)
        time.sleep(0.01)
    return run.result


def surroundings(app: Core, call_model: bool) -> Iterator[Finding]:
    """The keys, the model and the sandbox, as this process finds them."""
    settings, missing = app.settings, dict[str, str]()
    for model in dict.fromkeys([settings.model, app.models.small, *settings.fallback_models]):
        try:
            app.models.key(model)
        except Blocked as blocked:
            missing.setdefault(model.partition(":")[0], str(blocked))
    yield from _each("keys", list(missing.values()), "Every model has its key")
    if call_model and settings.model.partition(":")[0] not in missing:
        yield check_model(app)
    if app.sandbox.is_off:
        yield Finding("sandbox", "warning", 'Commands run with all of your rights. Set `sandbox = "on"`.')
    else:
        yield from _each("sandbox", list(filter(None, [app.sandbox.fault()])), "bubblewrap works")


def check_model(app: Core) -> Finding:
    """A tool round trip: the model calls a tool, and takes its result."""
    model, started, payer = app.settings.model, time.monotonic(), Payer(cause="doctor")
    request = Request(["Be brief."], [UserEntry(text=TEST_QUESTION)], [TEST_TOOL], max_tokens=2048)
    try:
        reply = app.models.call(model, request, payer)
        if not reply.calls:
            text = f"{model} answered, but did not call the tool that it was asked to. Choose one that can call tools."
            return Finding("model", "warning", text)
        results = [Result(call=call.id, text="4711") for call in reply.calls]
        app.models.call(model, replace(request, entries=[*request.entries, reply, *results]), payer)
    except Unavailable as outage:
        return Finding("model", "failed", f"{outage} Check the network and the provider's address, then try again.")
    except (Blocked, UserError) as error:
        return Finding("model", "failed", str(error))
    return Finding("model", "ok", f"{model} called a tool and took its result in {time.monotonic() - started:.1f} s")
