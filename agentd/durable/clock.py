"""The one timer: dispatches runs that are due, and takes back those whose lease has ended."""

from collections.abc import Callable

from agentd.durable.engine import Engine

REDISPATCH_SECONDS = 1  # a run that nobody has claimed by then is dispatched again
MAX_SLEEP_SECONDS = 5


def keep_time(engine: Engine, dispatch: Callable[[str, str], object]) -> None:
    """Call `dispatch(run, queue)` for ever. Any number of clocks may run, since each tick is atomic."""
    with engine.redis.pubsub() as changes:
        changes.subscribe("clock")
        while True:
            sleep, *due = engine.call("tick", REDISPATCH_SECONDS)
            for id, queue in zip(due[::2], due[1::2], strict=True):
                dispatch(id, queue)
            changes.get_message(timeout=min(max(float(sleep), 0), MAX_SLEEP_SECONDS))
            while changes.get_message():
                pass
