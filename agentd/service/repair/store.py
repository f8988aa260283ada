"""The record of lost data."""

from typing import Any

from redis import Redis

from agentd.durable import Batch

LAST_LOSS, UNSENT = "store-loss", "store-loss-notices"
SHOWN_SECONDS = 3 * 86400


def record(redis: Redis, text: str) -> None:
    with redis.pipeline() as together:
        together.set(LAST_LOSS, text, ex=SHOWN_SECONDS)
        together.sadd(UNSENT, text)
        together.execute()


def last_loss(redis: Redis) -> str:
    return str(redis.get(LAST_LOSS) or "")


def unsent(redis: Redis) -> list[str]:
    texts: Any = redis.smembers(UNSENT)
    return sorted(texts)


def mark_sent(tx: Batch, text: str) -> None:
    tx.redis("SREM", UNSENT, text)
