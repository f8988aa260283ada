"""What executes a kind of run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic

from agentd.durable.batch import Batch
from agentd.durable.records import Input, Kind, Result, Run

if TYPE_CHECKING:
    from agentd.durable.context import Context


@dataclass(frozen=True)
class Handler(Generic[Input, Result]):
    kind: Kind[Input, Result]
    run: Callable[["Context", Input], Result]
    # What else changes when a run fails for the given reason or, with None, is cancelled by hand.
    on_abort: Callable[[Run, str | None, Batch], None] = lambda run, reason, tx: None
