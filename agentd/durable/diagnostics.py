"""Figures about the queues, the clock and the Redis server, for metrics and checks."""

from redis import ResponseError

from agentd.durable.engine import Engine
from agentd.durable.records import Role

WAIT_SECONDS = 15  # less than the timeout of the connection


def queue_length(engine: Engine, role: Role) -> int:
    return int(engine.query("LLEN", role))


def await_queued(engine: Engine, role: Role) -> None:
    """Block until the role's queue holds a run, which stays there."""
    while not engine.redis.brpoplpush(role, role, timeout=WAIT_SECONDS):
        pass


def clock_lag(engine: Engine) -> float:
    """The seconds by which the most overdue run is late."""
    soonest = engine.query("ZRANGE", "due", 0, 0, "WITHSCORES")
    return max(engine.now() - float(soonest[1]), 0) if soonest else 0


def used_memory(engine: Engine) -> int:
    return int(engine.query("INFO", "memory")["used_memory"])


def fsync_policy(engine: Engine) -> str:
    try:
        return str(engine.redis.config_get("appendfsync").get("appendfsync") or "unknown")
    except ResponseError:  # hosted servers often forbid CONFIG
        return "unknown"
