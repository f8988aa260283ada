"""Tells the owner that stored data was lost: once in chat, and for some days in `status`."""

from redis import Redis

from agentd.loop.core import Core
from agentd.storage.home import FORMAT, Home

PROBLEM, NOTICES = "store-loss", "store-loss-notices"
SHOWN_SECONDS = 3 * 86400
VANISHED = (
    "agentd has run in this home before, but Redis was empty: reminders, schedules, goals, pairings and work under way"
    " are gone. Memory, skills and functions are still there. `agentd restore FILE --force` brings back a backup."
)


def record(redis: Redis, text: str) -> None:
    with redis.pipeline() as together:
        together.set(PROBLEM, text, ex=SHOWN_SECONDS)
        together.sadd(NOTICES, text)
        together.execute()


def stamp(home: Home, redis: Redis) -> None:
    """Mark a new store with its format. In a home that has been used, a new store means that the old one is gone."""
    if not redis.exists("format"):
        if any((home.root / name).exists() for name in ("conversations", "functions")):
            record(redis, VANISHED)
        redis.set("format", FORMAT, nx=True)


def announce(core: Core) -> None:
    stamp(core.home, core.engine.redis)  # the store may also vanish under a running daemon
    for text in core.engine.query("SMEMBERS", NOTICES):
        with core.engine.batch() as tx:
            tx.redis("SREM", NOTICES, text)
            core.chats.notify(tx, None, text)


def problems(core: Core) -> list[str]:
    return [text] if (text := core.engine.query("GET", PROBLEM)) else []
