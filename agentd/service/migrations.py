"""The list of migration steps, and when it is safe to run them."""

from typing import Any

from redis import Redis

from agentd.durable import Engine
from agentd.durable.migrations import KIND_NAMES
from agentd.durable.presence import Presence
from agentd.errors import UserError
from agentd.reminders.migrations import TASK_REACH
from agentd.safety.migrations import DROP_DOWNLOADS
from agentd.service.repair import store
from agentd.storage import migrations
from agentd.storage.files import read_text
from agentd.storage.home import FORMAT, Home, check_format

# In the order in which they run. Add a new step at the end.
STEPS = [
    KIND_NAMES,
    TASK_REACH,
    DROP_DOWNLOADS,
]
RESTORING = "restoring"  # stands in for the format until a restore is complete
VANISHED = (
    "agentd has run in this home before, but Redis was empty: reminders, schedules, goals, pairings and work under way"
    " are gone. Memory, skills and functions are still there. `agentd restore FILE --force` brings back a backup."
)
IN_USE = (
    "An older agentd is still running on this data. Stop it on every machine with `agentd stop`, then start agentd"
    " again, which brings the data up to date."
)


def check_not_emptied(home: Home, engine: Engine) -> None:
    """The store may also vanish under a running daemon."""
    _stamp_if_new(home, engine.redis)


def _stamp_if_new(home: Home, redis: Redis) -> None:
    """In a home that has been used, a new store means that the old one is gone."""
    if not redis.exists("format"):
        if any((home.root / name).exists() for name in ("conversations", "functions")):
            store.record(redis, VANISHED)
        migrations.initialize(home, redis, STEPS)


def is_current(home: Home, redis: Redis) -> bool:
    return redis.get("format") == str(FORMAT) and migrations.is_current(home) and not migrations.pending(redis, STEPS)


def update(home: Home, redis: Redis) -> None:
    """Run the steps that are left, or say why this agentd cannot use the data."""
    _stamp_if_new(home, redis)
    if is_current(home, redis):
        return
    if (stamp := str(redis.get("format"))) == RESTORING:
        raise UserError("A restore has not finished. Run `agentd restore FILE --force` again.")
    check_format(stamp, "Redis")
    if home.exists():
        check_format(read_text(home.format), str(home.root))
    # In this order, since a machine that has just migrated the data may start its roles at any moment.
    if _is_in_use(redis) and migrations.pending(redis, STEPS):
        raise UserError(IN_USE)
    migrations.migrate(home, redis, STEPS)


def update_repaired(home: Home, redis: Redis) -> None:
    """After damage, which may have taken the stamp."""
    redis.set("format", FORMAT, nx=True)
    if redis.get("format") != RESTORING:
        update(home, redis)


def update_restored(home: Home, redis: Redis) -> None:
    migrations.migrate(home, redis, STEPS, stamp=RESTORING)


def _is_in_use(redis: Redis) -> bool:
    """A heartbeat outlasts a killed process by some seconds, but its subscription does not."""
    if not any(Presence(Engine(redis)).counts().values()):
        return False
    listeners: Any = redis.pubsub_numsub("interrupts")
    return bool(listeners[0][1])
