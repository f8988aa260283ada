"""What a function's file imports. Standard library only, since every run starts a fresh Python."""

from collections.abc import Callable, Sequence

__all__ = ["OutcomeUnknown", "function"]

Body = Callable[..., object]
declared: list[tuple[Body, dict[str, object]]] = []  # in this process, each with its options


class OutcomeUnknown(Exception):
    """A crash cut a step off, so it may or may not have had its effect. It is not run again."""


def function(
    body: Body | None = None,
    /,
    *,
    cron: str | Sequence[str] = (),
    every: str | float | None = None,
    on: str | Sequence[str] = (),
    webhook: bool = False,
    reads: str | Sequence[str] = (),
    hosts: str | Sequence[str] = (),
    timezone: str | None = None,
    timeout: str | float | None = None,
    overlap: str | None = None,
    retries: int = 0,
    paused: bool = False,
) -> Body:
    """Make `def name(ctx)` a durable function. Without a trigger it runs only when it is called.

    `reads` are the addresses that `ctx.fetch` may GET, and `hosts` those that it may send anything to.
    """
    if not (body is None or callable(body)):
        raise TypeError('Give the options of @function by name, as in @function(cron="0 7 * * *").')
    triggers: dict[str, object] = {"cron": cron, "every": every, "on": on, "webhook": webhook, "timezone": timezone}
    options = {**triggers, "timeout": timeout, "overlap": overlap, "retries": retries, "paused": paused}
    options |= {"reads": reads, "hosts": hosts}

    def declare(body: Body) -> Body:
        declared.append((body, options))
        return body

    return declare(body) if body else declare
