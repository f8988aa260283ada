"""Changes that are stored together or not at all."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from agentd.durable.records import ENGINE_FIELDS, Input, Kind, Run, new_id


class Batch:
    """Inside a step, a batch is committed with the checkpoint, so what it holds happens exactly once."""

    def __init__(self, encode: Callable[[Any], str], cause: Run | None = None) -> None:
        self.encode = encode
        self.cause = cause
        self.arguments: list[str | float] = []
        self.applied = False

    def redis(self, *command: str | float) -> None:
        """Any Redis command that writes. Pass data through `encode`, which also removes secrets."""
        self.arguments += (len(command), *command)

    def increment(self, key: str, amounts: Mapping[str, float]) -> None:
        """Add to the fields of a hash. One argument is much cheaper to send than a command for each."""
        self.redis("increment", key, json.dumps({field: str(amount) for field, amount in amounts.items()}))

    def require(self, *command: str | float) -> None:
        """Make `Engine.batch` store nothing and raise `Conflict`, unless this Redis command then answers 1."""
        self.redis("require", *command)

    def spawn(
        self,
        kind: Kind[Input, Any],
        input: Input,
        *,
        id: str | None = None,
        at: float | None = None,
        key: str | None = None,
        child: bool = False,
        group: str | None = None,
        conversation: str | None = None,
        subject: str | None = None,
    ) -> str:
        """Create a run, now or `at` a time. The same id twice is one run; runs that share a `key` take turns.

        Cancelling the spawning run reaches a `child`, and cancelling a `group` reaches its members.
        """
        id = id or new_id()
        cause = self.cause.id if self.cause else None
        fields = _fields(
            kind,
            self._depth,
            id=id,
            version=kind.version,
            at=at,
            key=key,
            parent=cause if child else None,
            cause=cause,
            group=group,
            conversation=conversation,
            subject=subject,
        )
        self.redis("spawn", fields, self.encode(input))
        return id

    def emit(self, event: str, data: Any = None) -> None:
        self.redis("emit", event, self.encode(data), self.cause.id if self.cause else "", self._depth)

    def subscribe(self, event: str, name: str, kind: Kind, input: Any = None, **options: str | None) -> None:
        """From now on each such event spawns a run whose input is `{"event", "data", "input"}`, as `spawn` would."""
        fields = _fields(kind, 0, id=name, input=self.encode(input), **options)
        self.redis("HSET", f"subscribers:{event}", name, fields)

    def unsubscribe(self, event: str, name: str) -> None:
        self.redis("HDEL", f"subscribers:{event}", name)

    def cancel(self, run_or_group: str) -> None:
        self.redis("cancel", run_or_group)

    def supersede(self, key: str, kind: Kind) -> None:
        """End the runs of this kind under the key, and let their children go on."""
        self.redis("supersede", key, kind.name)

    def give_way(self, run: str) -> None:
        """Supersede one run, so that the next under its key starts."""
        self.redis("give_way", run)

    def hold(self, run: str) -> None:
        """Park a run until it is retried or cancelled."""
        self.redis("hold", run)

    def leave_line(self, run: str) -> None:
        """Let the later runs under a held run's key go first. A retry puts it at the end of the line."""
        self.redis("leave_line", run)

    def leave_group(self, run: str) -> None:
        """Take a held run out of its group, until it is retried."""
        self.redis("leave_group", run)

    def set_metadata(self, run: str, **fields: str | None) -> None:
        """Keep text with a run for as long as it is on record. None deletes a field. Nothing here is redacted."""
        if reserved := ENGINE_FIELDS & fields.keys():
            raise ValueError(f"The engine uses these names itself: {', '.join(sorted(reserved))}.")
        for name, value in fields.items():
            self.redis("set_metadata", run, name, *([] if value is None else [value]))

    def retry(self, run: str) -> None:
        self.redis("retry", run)

    @property
    def _depth(self) -> int:
        return self.cause.depth if self.cause else 0


def _fields(kind: Kind, depth: int, **optional: str | float | None) -> str:
    fields = {"kind": kind.name, "queue": kind.queue, "depth": depth + kind.deepens}
    given = {**fields, **optional, "quiet": kind.quiet or None, "is_date": kind.is_date or None}
    return json.dumps({name: str(value) for name, value in given.items() if value is not None})
