"""What the engine stores."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Generic, Literal, get_args

from pydantic import TypeAdapter
from typing_extensions import TypeForm, TypeVar

Status = Literal["queued", "running", "waiting", "held", "completed", "failed", "cancelled", "superseded"]
Role = Literal["gateway", "worker", "sidecar"]  # each has a queue of the same name
Input = TypeVar("Input", default=Any)
Result = TypeVar("Result", default=Any)
STATUSES: tuple[Status, ...] = get_args(Status)
# The fields of a run's record that are the engine's. Any other field is metadata.
ENGINE_FIELDS = frozenset(
    """id kind version queue status input result error conversation subject parent cause depth created finished
    attempts recoveries failures crashes at key group quiet since size owner fence lease overdue awaits nudged lined
    acting stale deadline wait_began moved ahead misdated is_date""".split()  # noqa: SIM905
)


def new_id() -> str:
    return os.urandom(6).hex()


def metadata_in(fields: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in fields.items() if name not in ENGINE_FIELDS}


@dataclass(frozen=True)
class Kind(Generic[Input, Result]):
    """A kind of run. `input` and `result` are any types that pydantic can store as JSON."""

    name: str
    input: TypeForm[Input]
    result: TypeForm[Result]
    _: KW_ONLY
    queue: Role = "worker"
    version: int = 1  # raise it when the steps change: a run with older checkpoints then fails, and is not misread
    upgrade: Callable[[Any], Any] = lambda stored: stored  # from the JSON of any earlier input to that of today's
    attempts: int = 10  # failures in a row that may pass, before the run fails
    persistent: bool = False  # giving up would do harm, so neither crashes nor failures that may pass end it
    quiet: bool = False  # internal work: no `run.completed` event
    deepens: bool = False  # counts towards the depth of a chain of runs
    is_date: bool = False  # its `at` is a date and not a delay, so a correction of the clock leaves it

    def input_of(self, run: "Run") -> Input:
        return self.parse_input(self.upgrade(run.input))

    def parse_input(self, data: Any) -> Input:
        return self._input_adapter.validate_python(data)

    def result_of(self, run: "Run") -> Result:
        """Of a run that has completed."""
        return self._result_adapter.validate_python(run.result)

    @cached_property
    def _input_adapter(self) -> TypeAdapter[Input]:
        return TypeAdapter(self.input)

    @cached_property
    def _result_adapter(self) -> TypeAdapter[Result]:
        return TypeAdapter(self.result)


@dataclass(frozen=True)
class Run:
    id: str
    kind: str
    version: int
    status: Status
    input: Any
    result: Any
    error: str | None  # why it failed, or why it waits for another attempt
    conversation: str | None
    subject: str | None  # what it is about, such as a function's name, for listing
    parent: str | None  # the run whose cancellation reaches it
    cause: str | None  # the run that started it
    depth: int
    created: float
    finished: float | None
    attempts: int
    recoveries: int
    failures: int = 0  # since its last checkpoint

    @classmethod
    def parse(cls, fields: Mapping[str, str]) -> "Run":
        return cls(
            id=fields["id"],
            kind=fields["kind"],
            version=int(fields.get("version", 1)),
            status=STATUSES[STATUSES.index(fields["status"])],
            input=json.loads(fields["input"]),
            result=json.loads(fields.get("result", "null")),
            error=fields.get("error") or None,
            conversation=fields.get("conversation"),
            subject=fields.get("subject"),
            parent=fields.get("parent"),
            cause=fields.get("cause"),
            depth=int(fields["depth"]),
            created=float(fields["created"]),
            finished=float(fields["finished"]) if "finished" in fields else None,
            attempts=int(fields.get("attempts", 0)),
            recoveries=int(fields.get("recoveries", 0)),
            failures=int(fields.get("failures", 0)),
        )


@dataclass(frozen=True)
class Step:
    name: str  # with `#2`, `#3`… from the second occurrence on
    at: float
    seconds: float = 0
    value: Any = None
    done: bool = False  # an effect that is not done has only its intent on record
    stopped: bool = False  # it is not done because its process was stopped, and did not crash

    @classmethod
    def parse(cls, name: str, record: str) -> "Step":
        return cls(name, **json.loads(record))
