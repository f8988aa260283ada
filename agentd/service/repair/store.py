"""The record of lost data."""

from redis import Redis

from agentd.durable import Batch, Engine

LAST_LOSS, UNSENT = "store-loss", "store-loss-notices"
SHOWN_SECONDS = 3 * 86400


def record(redis: Redis, text: str) -> None:
    with redis.pipeline() as together:
        together.set(LAST_LOSS, text, ex=SHOWN_SECONDS)
        together.sadd(UNSENT, text)
        together.execute()


def last_loss(engine: Engine) -> str:
    return str(engine.query("GET", LAST_LOSS) or "")


def unsent(engine: Engine) -> list[str]:
    return sorted(engine.query("SMEMBERS", UNSENT))


def mark_sent(tx: Batch, text: str) -> None:
    tx.redis("SREM", UNSENT, text)
