"""The record of a function's run: its steps, its printed output, and whether it has read outside text.

Each step is a savepoint that holds a `value`, an `error`, or what was `started`. The rest is the run's metadata:

    function_version   the version that the run began with, and keeps
    refusal            why it was cancelled by a limit or by its `overlap` option
    outside, output    whether it has read outside text, and the end of what it printed
    refused            the hosts that it was not allowed to connect to
    awaiting           the `EventWait` that it sleeps in
    failure            the `Error` that is ending it
    redo STEP          that step's error ended the run, so a retry runs the step again
"""

import json
from collections.abc import Callable
from typing import Any

from agentd.durable import Batch, Context
from agentd.sidecar.child import Child, Fault

MAX_STEPS, MAX_BYTES = 10_000, 50_000_000
MAX_OUTPUT_LENGTH = 16_000
MAX_KEPT_LENGTH = 4000  # of a step's result, once the run is over


class Journal:
    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.metadata = dict(ctx.metadata)
        self.done: dict[str, dict[str, Any]] = ctx.saved()
        self.size = sum(map(ctx.saved_size, self.done))
        self.child: Child | None = None
        self._outside = "outside" in self.metadata
        self._earlier_output = self.metadata.get("output", "")
        self._saved_output = b""

    @property
    def outside(self) -> bool:
        return self._outside or bool(self.child and (self.child.process.used_network or self.child.files.read_outside))

    def mark_outside(self, outside: object) -> None:
        """Once a run has read outside text, it stays marked."""
        self._outside |= bool(outside)

    def values(self) -> dict[str, Any]:
        """What a child can replay by itself."""
        return {name: outcome["value"] for name, outcome in self.done.items() if "value" in outcome}

    def step(self, name: str, work: Callable[[], dict[str, Any]], effect: bool = False) -> dict[str, Any]:
        """A savepoint that also stores what has changed in the metadata."""

        def work_and_save() -> dict[str, Any]:
            outcome = work()
            self.ctx.tx.set_metadata(self.ctx.run.id, **self._take_changes())
            return outcome

        if name not in self.done:
            self.done[name] = self.ctx.savepoint(name, work_and_save, effect=effect)
            self.size += self.ctx.saved_size(name)
        return dict(self.done[name])

    def save(self, **fields: str) -> None:
        """Store these fields and what has changed in the metadata now, for when no step follows."""
        if changes := self._take_changes() | fields:
            batch = Batch(self.ctx.engine.encode)
            batch.set_metadata(self.ctx.run.id, **changes)
            self.ctx.store(batch)

    def check_limits(self) -> None:
        if len(self.done) > MAX_STEPS:
            raise Fault(f"It took more than {MAX_STEPS:,} steps. For work that never ends, use `every=` or `cron=`.")
        if self.size > MAX_BYTES:
            raise Fault(f"Its steps returned more than {MAX_BYTES // 10**6} MB in all. Keep large data in files.")

    def shrink(self) -> None:
        """Shorten large results, in the last step. A page that is fetched every minute would fill Redis."""
        for name, outcome in self.done.items():
            size = self.ctx.saved_size(name)
            if size > MAX_KEPT_LENGTH:
                field = "started" if "started" in outcome else "value"
                start = json.dumps(outcome.get(field), ensure_ascii=False)[: MAX_KEPT_LENGTH // 2]
                self.ctx.replace_saved(name, {field: f"{start}… ({size:,} characters)"})

    def _take_changes(self) -> dict[str, str]:
        changes = {"outside": "1"} if self.outside and "outside" not in self.metadata else {}
        if self.child and self.child.output != self._saved_output:
            self._saved_output = self.child.output
            output = self._earlier_output + self.ctx.engine.redact(self.child.output.decode(errors="replace"))
            changes["output"] = output if len(output) <= MAX_OUTPUT_LENGTH else f"[…]{output[-MAX_OUTPUT_LENGTH:]}"
        self.metadata |= changes
        return changes
