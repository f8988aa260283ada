"""Builds the app, the same in every role and every command."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from secrets import token_hex
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from redis import AuthenticationError, Redis, RedisError, ResponseError
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from agentd.channels.access import ChannelAccess
from agentd.channels.feature import feature as channels_feature
from agentd.durable import Engine
from agentd.errors import UserError
from agentd.goals.feature import feature as goals_feature
from agentd.goals.service import GoalService
from agentd.llm.models import Models
from agentd.loop import conversations, outages
from agentd.loop.acting import Actor
from agentd.loop.agent import Agent
from agentd.loop.chats import Chats
from agentd.loop.core import Core
from agentd.loop.epochs import Epochs
from agentd.loop.feature import Features
from agentd.loop.feed import Feed
from agentd.loop.live import Live
from agentd.loop.outputs import Outputs
from agentd.loop.thinking import Thinker
from agentd.loop.transcript import Transcripts
from agentd.loop.turns import Turns
from agentd.mcp.feature import feature as mcp_feature
from agentd.mcp.tools import hub
from agentd.memory.feature import feature as memory_feature
from agentd.memory.tools import distiller, library
from agentd.permissions.commands import feature as permissions_feature
from agentd.permissions.commands import post
from agentd.reminders.feature import feature as reminders_feature
from agentd.reminders.tools import reminders_of
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.service import clock_correction, losses, operating, owner_files
from agentd.service.app import App
from agentd.sidecar.feature import feature as functions_feature
from agentd.sidecar.tools import functions_of
from agentd.skills.feature import feature as skills_feature
from agentd.storage import config, disk
from agentd.storage.config import Settings
from agentd.storage.files import read_text
from agentd.storage.home import Home, check_format
from agentd.workbench import disk_notice
from agentd.workbench.feature import feature as workbench_feature

MAX_SOCKET_PATH_LENGTH = 100
RESTORING = "restoring"  # stands in for the format until a restore is complete
OLDEST_REDIS = (6, 0)


class NotRunning(UserError):
    pass


class Unreachable(UserError):
    """An outside Redis gives no answer, which may pass."""


def redis_url(home: Home, settings: Settings) -> str:
    if settings.redis_url:
        return settings.redis_url
    socket = f"{home.local}/redis.sock"
    if len(socket.encode()) > MAX_SOCKET_PATH_LENGTH or quote(socket) != socket:
        socket = f"/proc/self/fd/{_opened(home.local)}/redis.sock"
    return f"unix://{socket}"


@cache
def _opened(folder: Path) -> int:
    return os.open(folder, os.O_PATH)


def secrets_of(home: Home, settings: Settings) -> Secrets:
    password = urlsplit(settings.redis_url or "").password
    configured = {
        "AGENTD_HTTP__TOKEN": (settings.http.token or "").strip() or read_text(home.token).strip(),
        "AGENTD_TELEGRAM__TOKEN": settings.telegram.token,
        "AGENTD_SLACK__BOT_TOKEN": settings.slack.bot_token,
        "AGENTD_SLACK__APP_TOKEN": settings.slack.app_token,
        "AGENTD_REDIS_PASSWORD": password and unquote(password),
    }
    return Secrets(home, configured)


def build(home: Home, settings: Settings) -> App:
    """Touches neither Redis nor the network. Commands to Redis wait out a restart of it."""
    redis = Redis.from_url(
        redis_url(home, settings),
        decode_responses=True,
        protocol=2,
        max_connections=4096,
        socket_timeout=20,
        retry=Retry(ConstantBackoff(0.1), 80),
    )
    core = _core(home, settings, redis)
    goals = core.part(GoalService)
    # The order is that of the tools and of the system prompt's sections. What changes least comes first.
    core.features.load(
        conversations.feature(core),
        outages.feature(core),
        workbench_feature(core),
        permissions_feature(core),
        channels_feature(core),
        skills_feature(core),
        mcp_feature(core),
        reminders_feature(core),
        functions_feature(core),
        memory_feature(core),
        goals_feature(core, goals),
        clock_correction.feature(core),
        owner_files.feature(core),
        operating.feature(core),
    )
    return App(
        **vars(core),
        token=(core.secrets.get("AGENTD_HTTP__TOKEN") or "").strip() or token_hex(24),  # without one, nobody gets in
        channels=core.part(ChannelAccess),
        distiller=core.part(distiller),
        functions=core.part(functions_of),
        goals=goals,
        mcp=core.part(hub),
        memory=core.part(library),
        reminders=core.part(reminders_of),
    )


def _core(home: Home, settings: Settings, redis: Redis) -> Core:
    features, secrets = Features(), secrets_of(home, settings)
    engine = Engine(redis, secrets.redact, features.handlers)
    feed = Feed(home, engine)
    chats = Chats(settings, engine, feed)
    policy = Policy(home, settings, engine, partial(post, chats))
    models = Models(home, settings, engine, secrets.get, partial(outages.tell, chats, features))
    outputs = Outputs(home, secrets.redact)
    transcripts = Transcripts(home, engine)
    epochs = Epochs(transcripts, outputs, models, features)
    agent = Agent(Thinker(epochs, chats), Actor(features, policy, transcripts, outputs, chats), settings.max_steps)
    return Core(
        home=home,
        settings=settings,
        secrets=secrets,
        engine=engine,
        policy=policy,
        sandbox=Sandbox(policy, partial(disk_notice.tell_owner, chats)),
        models=models,
        outputs=outputs,
        feed=feed,
        live=Live(feed),
        chats=chats,
        transcripts=transcripts,
        epochs=epochs,
        agent=agent,
        turns=Turns(agent, chats),
        features=features,
    )


@contextmanager
def reach(home: Home, settings: Settings, timeout: float | None = 5) -> Iterator[Redis]:
    """A connection that repeats nothing, and whose failure is a `UserError`."""
    options = {"decode_responses": True, "protocol": 2, "socket_connect_timeout": 5, "socket_timeout": timeout}
    try:
        with Redis.from_url(redis_url(home, settings), **options) as redis:
            yield redis
    except (RedisError, ValueError) as error:
        if not settings.redis_url:
            absent = "agentd is not running. Start it with `agentd` or `agentd run`."
            text = f"Redis refused a command ({error})." if isinstance(error, ResponseError) else absent
            raise NotRunning(disk.fault(home) or text) from error
        address = re.sub(r"//.*@|\?.*", lambda part: "//" * part[0].startswith("//"), settings.redis_url)
        lasts = isinstance(error, AuthenticationError | ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        text = f"Cannot use Redis at {address} ({str(error).rstrip('.')}). Check AGENTD_REDIS_URL."
        raise (UserError if lasts else Unreachable)(text) from error


def check_redis(home: Home, settings: Settings, strictly: bool = False) -> None:
    """That it answers, and that its data is of our format. `strictly` adds that it keeps what it is given."""
    with reach(home, settings) as redis:
        if strictly:
            check_durability(redis)
        losses.stamp(home, redis)
        if (stamp := str(redis.get("format"))) == RESTORING:
            raise UserError("A restore has not finished. Run `agentd restore FILE --force` again.")
        check_format(stamp, "Redis")


def check_durability(redis: Redis) -> None:
    """From INFO, since hosted servers often forbid CONFIG."""
    redis.exists("format")  # refused while the data loads, when INFO would say that the log is off
    info: Any = redis.info()
    if tuple(map(int, (version := str(info["redis_version"])).split(".")[:2])) < OLDEST_REDIS:
        raise UserError(f"Redis {version} is too old. Upgrade it to 6.0 or later.")
    if info.get("cluster_enabled"):
        raise UserError("Redis Cluster is not supported. Use a server with `cluster-enabled no`.")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise UserError(
            f"Redis may evict agentd's data (`maxmemory-policy {policy}`). Set `maxmemory-policy noeviction`."
        )
    if not info.get("aof_enabled"):
        raise UserError("Redis would lose agentd's data in a crash (`appendonly no`). Set `appendonly yes`.")


def connect(home: Home) -> App:
    """The app for a command, on the running daemon's Redis."""
    settings = config.load(home)
    check_redis(home, settings)
    return build(home, settings)
