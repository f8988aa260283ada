"""Connecting to Redis, and checking that the server is fit to hold agentd's data."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from redis import AuthenticationError, BusyLoadingError, Redis, RedisError, ResponseError
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from agentd.durable.log import FOLDER, Log
from agentd.errors import UserError
from agentd.service import migrations
from agentd.storage import disk
from agentd.storage.config import Settings
from agentd.storage.home import Home

MAX_SOCKET_PATH_LENGTH = 100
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


def log_of(home: Home, settings: Settings) -> Log | None:
    """The log that agentd has to sync. An outside Redis syncs its own."""
    return None if settings.redis_url else Log(home.local)


def client(home: Home, settings: Settings) -> Redis:
    """Connects on first use. Its commands wait out a restart of Redis."""
    return Redis.from_url(
        redis_url(home, settings),
        decode_responses=True,
        protocol=2,
        max_connections=4096,
        socket_timeout=20,
        retry=Retry(ConstantBackoff(0.1), 80),
    )


@contextmanager
def reach(home: Home, settings: Settings, timeout: float | None = 5) -> Iterator[Redis]:
    """A connection that does not retry, and whose failure is a `UserError`."""
    options = {"decode_responses": True, "protocol": 2, "socket_connect_timeout": 5, "socket_timeout": timeout}
    try:
        with Redis.from_url(redis_url(home, settings), **options) as redis:
            yield redis
    except (RedisError, ValueError) as error:
        if not settings.redis_url:
            absent = "agentd is not running. Start it with `agentd` or `agentd run`."
            text = f"Redis refused a command ({error})." if isinstance(error, ResponseError) else absent
            raise NotRunning(disk.fault(home) or text) from error
        address = re.sub(r"(?<=//).*@|\?.*", "", settings.redis_url)  # without the password
        is_permanent = isinstance(error, AuthenticationError | ValueError) or "CERTIFICATE_VERIFY_FAILED" in str(error)
        text = f"Cannot use Redis at {address} ({str(error).rstrip('.')}). Check AGENTD_REDIS_URL."
        raise (UserError if is_permanent else Unreachable)(text) from error


def check_redis(home: Home, settings: Settings, strictly: bool = False) -> None:
    """Check that Redis answers, and migrate older data. `strictly` also checks its durability settings."""
    with reach(home, settings) as redis:
        if strictly:
            check_durability(redis)
        if not settings.redis_url:
            _check_log_is_read(home, redis)
        is_current = migrations.is_current(home, redis)
    if not is_current:
        with reach(home, settings, timeout=None) as redis, _syncing_each_write(redis, settings):
            migrations.update(home, redis)


def _check_log_is_read(home: Home, redis: Redis) -> None:
    """Redis 6 overlooks the log of a later version, and begins an empty one beside it."""
    if (home.local / "appendonly.aof").exists() and (home.local / FOLDER).exists():
        info: Any = redis.info("server")
        if str(info["redis_version"]).startswith("6."):
            raise UserError(
                f"This home was used with Redis 7 or later, whose log Redis {info['redis_version']} cannot read. "
                "Upgrade Redis, or restore a backup into a new home."
            )


@contextmanager
def _syncing_each_write(redis: Redis, settings: Settings) -> Iterator[None]:
    """A migration changes files between its writes, and does not go through the engine."""
    if settings.redis_url:
        yield
        return
    usual = redis.config_get("appendfsync")["appendfsync"]
    redis.config_set("appendfsync", "always")
    try:
        yield
    finally:
        if usual != "always":  # or two at once could leave it so
            redis.config_set("appendfsync", str(usual))


def check_durability(redis: Redis) -> None:
    """From INFO, since hosted servers often forbid CONFIG."""
    info: Any = redis.info()
    if info.get("loading"):  # until that is over, INFO says that the log is off
        raise BusyLoadingError("Redis is loading its data")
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
