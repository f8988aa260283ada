"""The engine as seen from inside a run."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from agentd.durable.batch import Batch
from agentd.durable.engine import Engine
from agentd.durable.records import Input, Kind, Run, Step, metadata_in
from agentd.durable.signals import Interrupted, OutcomeUnknown, Suspended
from agentd.durable.syncing import NotSynced, deferred
from agentd.errors import UserError


class Context:
    """A run's code starts again from the top after every wait and crash, so whatever can vary belongs in a step."""

    def __init__(self, engine: Engine, fence: str, fields: Mapping[str, str], steps: Mapping[str, str], now: float):
        self.engine = engine
        self.fence = fence
        self.run = Run.parse(fields)
        self.failures = int(fields.get("failures", 0))  # since the last checkpoint
        self.crashes = int(fields.get("crashes", 0))
        self.acting = False
        self.execute: Callable[[str], object] = lambda id: None  # another run, in this thread
        self.metadata = metadata_in(fields)  # as it was when this execution began
        self._since = int(fields["since"])
        self._records = dict(steps)
        self._skew = now - time.time()  # for the times of steps, without a trip to Redis
        self._moved = json.loads(fields.get("moved", "[]"))  # a deadline, and where a correction of the clock put it
        self._occurrences: Counter[str] = Counter()
        self._cursors: dict[str, int] = {}
        self._thread = threading.local()
        self._interrupted = False
        self._on_interrupt: list[Callable[[], object]] = []

    def step(self, name: str, fn: Callable[..., Any], *args: Any, effect: bool = False, sync: bool = True) -> Any:
        """Run `fn` and store its result as JSON, or return what was stored before.

        A crash makes a step run again, unless it is an `effect`: then it raises `OutcomeUnknown`.
        What `fn` adds to `tx` is stored with the result.

        All that came before is on disk when `fn` starts. `sync=False` spares that wait, for a step that changes nothing
        outside Redis: a power cut then takes the step together with what it relied on.
        """
        self._occurrences[name] += 1
        if self._occurrences[name] > 1:
            name = f"{name}#{self._occurrences[name]}"
        return self.savepoint(name, fn, *args, effect=effect, sync=sync)

    def savepoint(self, name: str, fn: Callable[..., Any], *args: Any, effect: bool = False, sync: bool = True) -> Any:
        """As `step`, but one name is one step, however often it is asked for."""
        if getattr(self._thread, "batch", None):
            raise UserError(f"Step {name!r} was started inside another step. Steps cannot be nested.")
        if name in self._records:
            stored = Step.parse(name, self._records[name])
            if not stored.done:
                raise OutcomeUnknown(name, stored.stopped)
            return stored.value
        self.check()
        started, stopwatch = time.time() + self._skew, time.monotonic()
        if effect:
            intent = json.dumps({"at": started})
            self._fenced("intend", name, intent)
            self._records[name] = intent
        batch = self._thread.batch = Batch(self.engine.encode, self.run)
        self.acting = effect
        try:
            if effect or sync:
                self.sync()
            with deferred(not (effect or sync)):
                value = self.engine.encode(fn(*args))
            seconds = time.monotonic() - stopwatch
            record = f'{{"at":{started},"seconds":{seconds},"value":{value},"done":true}}'
            self._fenced("commit", name, record, *batch.arguments)
        finally:
            self._thread.batch = None
            self.acting = False
        self._records[name] = record
        self.failures = 0
        # Decoded on the first pass too, so that a replay cannot see anything different.
        return json.loads(value)

    def sync(self) -> None:
        """Wait until the run's checkpoints, and all that it has read, are on disk."""
        if self.engine.syncer:
            id, known = self.run.id, len(self._records)
            fence, stored = self.engine.syncer.sync(("HGET", f"run:{id}", "fence"), ("HLEN", f"steps:{id}"))
            if fence != self.fence:
                raise Interrupted
            if stored < known:
                raise NotSynced("Redis restarted, and lost a checkpoint.")

    def saved(self) -> dict[str, Any]:
        """The result of each step that is done, by name."""
        steps = (Step.parse(name, record) for name, record in self._records.items())
        return {step.name: step.value for step in steps if step.done}

    def saved_size(self, name: str) -> int:
        """The length of a step's record."""
        return len(self._records[name])

    def replace_saved(self, name: str, value: Any) -> None:
        """Overwrite a step's result, to save space. Call it in the last step, after which nothing is replayed."""
        record = json.loads(self._records[name]) | {"value": value}
        self.tx.redis("HSET", f"steps:{self.run.id}", name, json.dumps(record))

    @property
    def tx(self) -> Batch:
        """The batch of the step that this thread is in."""
        batch: Batch = self._thread.batch
        return batch

    def flush(self) -> None:
        """Store the step's batch so far, now. The step may still run again, so it must be able to tell."""
        self.store(self.tx)
        self.tx.arguments.clear()

    def store(self, batch: Batch) -> None:
        """Put a batch on disk now, without a checkpoint. Raises `Interrupted` if the run's lease is gone."""
        with deferred(False):
            if not self.engine.store(batch, run=self.run.id, fence=self.counted_fence):
                raise Interrupted

    def spawn(self, kind: Kind[Input, Any], input: Input, **options: Any) -> str:
        return str(self.step(f"spawn {kind.name}", lambda: self.tx.spawn(kind, input, **options), sync=False))

    def emit(self, event: str, data: Any = None) -> None:
        self.step(f"emit {event}", lambda: self.tx.emit(event, data), sync=False)

    def clock(self) -> float:
        """The present time on Redis's clock. It differs on replay: outside a step use `now`."""
        return self.engine.now()

    def now(self) -> float:
        return float(self.step("now", self.clock, sync=False))

    def has_passed(self, deadline: float) -> bool:
        """A wait that began while the clock was ahead keeps its length when the clock is corrected."""
        if self._moved and abs(float(self._moved[0]) - deadline) < 0.001:
            deadline = float(self._moved[1])
        return self.clock() >= deadline

    def sleep_until(self, when: float, is_date: bool = False) -> None:
        """`is_date` says that the time was given as such, and not as a length. A correction of the clock leaves it."""
        self.step("sleep", self.suspend_until, when, is_date, sync=False)

    def wait(self, event: str, until: float | None = None, match: Callable[[Any], bool] | None = None) -> Any:
        """The data of the next such event since the run was created, or None once the time is up."""
        accept = (lambda _, data: match(data)) if match else None
        after = self._cursors.get(event)
        found = self.step(f"wait {event}", self.next_event, event, after, until, accept, sync=False)
        self._cursors[event], data = found
        return data

    def join(self, id: str, until: float | None = None, *, here: bool = False) -> Run | None:
        """Wait for a run to end. None if the time is up first, or the run is not on record.

        `here` lends it this thread if no other has taken it, which spares two trips through the queue and a replay.
        """
        fields = self.step(f"join {id}", self.ended, id, until, here, sync=False)
        return Run(**fields) if fields else None

    # The three waits below store nothing, so they can be part of a step. Each returns at once or suspends the run.

    def suspend_until(self, when: float, is_date: bool = False) -> None:
        if not is_date:
            self._suspend_before(when, {})
        elif self.clock() < when:
            raise Suspended(when, {}, is_date)

    def next_event(
        self,
        event: str,
        after: int | None = None,
        until: float | None = None,
        accept: Callable[[int, Any], bool] | None = None,
        on_suspend: Callable[[int], object] = lambda seen: None,
    ) -> tuple[int, Any]:
        """The number and data of the first accepted event. Once the time is up: the last number seen, and None.

        It looks at events numbered above `after`, or by default at all since the run was created.
        """
        seen = self._since if after is None else after
        for number, fields in self.engine.query("XRANGE", f"event:{event}", f"{seen}-1", "+"):
            seen, data = int(number.partition("-")[0]), json.loads(fields["data"])
            if not accept or accept(seen, data):
                return seen, data
        try:
            self._suspend_before(until, {f"event:{event}": seen})
        except Suspended:
            on_suspend(seen)
            raise
        return seen, None

    def ended(self, id: str, until: float | None = None, here: bool = False) -> Run | None:
        """As `join`."""
        if here:
            with deferred(False):  # the other run decides that for itself
                self.execute(id)
        run = self.engine.get(id)
        if not run or run.finished:
            return run
        self._suspend_before(until, {f"run:{id}": 0})
        return None

    def _suspend_before(self, until: float | None, awaits: Mapping[str, int]) -> None:
        if until is None or not self.has_passed(until):
            raise Suspended(until, awaits)

    @property
    def counted_fence(self) -> str:
        """For a write that relies on every step so far."""
        return f"{self.fence}/{len(self._records)}"

    def _fenced(self, operation: str, *arguments: str | float) -> None:
        if not self.engine.call(operation, self.run.id, self.counted_fence, *arguments):
            raise Interrupted

    def check(self) -> None:
        if self._interrupted:
            raise Interrupted

    def interrupt(self) -> None:
        self._interrupted = True
        for abort in list(self._on_interrupt):
            abort()

    @contextmanager
    def interruptible(self, abort: Callable[[], object]) -> Iterator[None]:
        """Have another thread call `abort` if the run is interrupted during the block, which then raises."""
        self._on_interrupt.append(abort)
        try:
            if self._interrupted:
                abort()
            yield
        finally:
            self._on_interrupt.remove(abort)
            self.check()
