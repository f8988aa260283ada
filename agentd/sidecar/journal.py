"""The record of a function's run: its steps, its printed output, and whether it has met outside text."""

import json
from collections.abc import Callable
from itertools import chain
from typing import Any

from agentd.durable import Batch, Context, Suspended
from agentd.sidecar.child import Child, Fault

MAX_STEPS, MAX_BYTES = 10_000, 50_000_000
OUTPUT_KEPT = 16_000  # characters
MAX_KEPT_LENGTH = 4000  # of a step's result, once the run is over


class Journal:
    """Its notes are extra fields of the run's own record, so they expire with it."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.key = f"run:{ctx.run.id}"
        self.notes: dict[str, str] = ctx.engine.query("HGETALL", self.key)
        stored: dict[str, str] = ctx.engine.query("HGETALL", f"steps:{ctx.run.id}")
        self.done = {name: step["value"] for name, text in stored.items() if (step := json.loads(text)).get("done")}
        self.sizes = {name: len(text) for name, text in stored.items()}
        self.size = sum(self.sizes.values())
        self.child: Child | None = None
        self._outside = "outside" in self.notes
        self._earlier_output = self.notes.get("output", "")
        self._output_noted = b""

    @property
    def outside(self) -> bool:
        return self._outside or bool(self.child and (self.child.process.used_network or self.child.files.read_outside))

    def meet(self, outside: object) -> None:
        self._outside |= bool(outside)

    def values(self) -> dict[str, Any]:
        """What a child can replay by itself."""
        return {name: outcome["value"] for name, outcome in self.done.items() if "value" in outcome}

    def step(self, name: str, work: Callable[[], dict[str, Any]], effect: bool = False) -> dict[str, Any]:
        """As `Context.step`, but a name is the same step however often it is asked for."""
        if name not in self.done:
            self.done[name] = self.ctx.step(name, self._noting, work, effect=effect)
            self.sizes[name] = len(json.dumps(self.done[name]))
            self.size += self.sizes[name]
        return dict(self.done[name])

    def check_room(self) -> None:
        if len(self.done) > MAX_STEPS:
            raise Fault(f"It took more than {MAX_STEPS:,} steps. For work that never ends, use `every=` or `cron=`.")
        if self.size > MAX_BYTES:
            raise Fault(f"Its steps returned more than {MAX_BYTES // 10**6} MB in all. Keep large data in files.")

    def wait_until(self, when: float) -> None:
        if not self.ctx.has_passed(when):
            raise Suspended(when, {})

    def note(self, **fields: str) -> None:
        """Now, for when no step follows."""
        if changes := self._changes() | fields:
            batch = Batch(self.ctx.engine.encode)
            batch.redis("HSET", self.key, *chain.from_iterable(changes.items()))
            self.ctx.store(batch)

    def shrink(self) -> None:
        """Call it in the last step. Nothing is replayed after that, and a page fetched every minute adds up."""
        for name, size in self.sizes.items():
            if size > MAX_KEPT_LENGTH:
                step = json.loads(self.ctx.engine.query("HGET", f"steps:{self.ctx.run.id}", name))
                start = json.dumps(step["value"].get("value"), ensure_ascii=False)[: MAX_KEPT_LENGTH // 2]
                step["value"] = {"value": f"{start}… ({size:,} characters)"}
                self.ctx.tx.redis("HSET", f"steps:{self.ctx.run.id}", name, json.dumps(step))

    def _noting(self, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        outcome = work()
        for field, value in self._changes().items():
            self.ctx.tx.redis("HSET", self.key, field, value)
        return outcome

    def _changes(self) -> dict[str, str]:
        changes = {"outside": "1"} if self.outside and "outside" not in self.notes else {}
        if self.child and self.outside:
            self.child.files.mark()
        if self.child and self.child.output != self._output_noted:
            self._output_noted = self.child.output
            output = self._earlier_output + self.ctx.engine.redact(self.child.output.decode(errors="replace"))
            changes["output"] = output if len(output) <= OUTPUT_KEPT else f"[…]{output[-OUTPUT_KEPT:]}"
        self.notes |= changes
        return changes
