"""The one timer: nudges runs that are due, and takes back those whose lease has ended."""

from collections.abc import Callable

from agentd.durable.engine import Engine

RENUDGE_SECONDS = 1
MAX_NAP = 5


def keep_time(engine: Engine, nudge: Callable[[str, str], object]) -> None:
    """Call `nudge(run, queue)` for ever. Any number of clocks may run, since each tick is atomic."""
    with engine.redis.pubsub() as changes:
        changes.subscribe("clock")
        while True:
            nap, *due = engine.call("tick", RENUDGE_SECONDS)
            for id, queue in zip(due[::2], due[1::2], strict=True):
                nudge(id, queue)
            changes.get_message(timeout=min(max(float(nap), 0), MAX_NAP))
            while changes.get_message():
                pass
