"""Distillation: the small model reads a batch of waiting notes and proposes changes to MEMORY.md."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ValidationError

from agentd.durable import Batch, Context, Kind
from agentd.errors import UserError
from agentd.llm.entries import Reply, Request, ToolSpec, UserEntry
from agentd.llm.models import Models
from agentd.llm.spending import Payer
from agentd.memory import revising
from agentd.memory.logs import ARCHIVE, MEMORY
from agentd.memory.notes import Note
from agentd.memory.revising import Changes
from agentd.memory.service import MemoryService
from agentd.prompts import prompt

DISTILLATION = Kind("distillation", attempts=4)
LINE = "distillation"  # their key and their group
LARGEST_BATCH = 24_000  # characters
TRIES = 2
MAX_NAMED = 20  # entries in a notice
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_PAIR = {"type": "object", "properties": {"old": _TEXT, "new": _TEXT}, "required": ["old", "new"]}
UPDATE_MEMORY = ToolSpec(
    name="update_memory",
    description="Add, replace and remove entries of MEMORY.md. One call is your whole answer.",
    parameters={
        "type": "object",
        "properties": {
            "add": _TEXTS,
            "replace": {"type": "array", "items": _PAIR},
            "remove": _TEXTS,
            "keep": _TEXTS,
            "archive": _TEXTS,
        },
    },
)


class Proposal(BaseModel):
    notes: dict[str, list[str]]  # their digests, by log
    day: str  # of the newest
    more: bool  # the batch was full
    seen: str  # MEMORY.md as the model got it
    changes: Changes

    @property
    def revised(self) -> str:
        return revising.revise(self.seen, self.seen, self.changes, self.day).text


@dataclass
class Distilled:
    notes: int = 0
    left: list[str] = field(default_factory=list)  # the entries that went to the archive


def describe_left(entries: list[str], limit: int | None = None) -> str:
    lines = [f"- {entry[:200]}{'…' * (len(entry) > 200)}" for entry in entries[:limit]]
    if len(lines) < len(entries):
        lines.append(f"…and {len(entries) - len(lines)} more.")
    count = "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"
    return "\n".join([f"{count} left {MEMORY} for {ARCHIVE}, where recall still finds them:", *lines])


class UnusableAnswer(UserError):
    pass


def start(tx: Batch) -> str:
    return tx.spawn(DISTILLATION, None, key=LINE, group=LINE)


class Distiller:
    def __init__(self, library: MemoryService, models: Models, notify: Callable[[Batch, str], object]) -> None:
        self.notify = notify
        self.library = library
        self.logs = library.logs
        self.models = models
        self.engine = models.engine
        self.settings = library.settings

    def beat(self) -> None:
        """Start a distillation if one is due. Any number of gateways may call this."""
        with self.logs.lock():
            self.library.backlog.advance({})
        if (
            not self.engine.members(LINE)
            and not self._is_resting()
            and self.library.backlog.is_due(self.settings.heartbeat)
        ):
            with self.engine.batch(once=f"heartbeat {self.engine.now() // self.settings.heartbeat.every}") as tx:
                start(tx)
        if self.settings.memory.keep_logs:
            self.library.backlog.expire(self.settings.memory.keep_logs)

    def _is_resting(self) -> bool:
        """Each failure in a row doubles the pause, so that a model that cannot do it costs little."""
        runs = self.engine.runs(kind=DISTILLATION.name, limit=7)
        failures = [*(run.status == "failed" for run in runs), False].index(False)
        return failures > 1 and self.engine.now() - runs[0].created < self.settings.heartbeat.every * 2 ** (
            failures - 1
        )

    def problems(self) -> list[str]:
        failed = [run for run in self.engine.runs(kind=DISTILLATION.name, limit=1) if run.status == "failed"]
        return [f"The last distillation failed: {run.error} Try `agentd memory distill`." for run in failed]

    def now(self) -> Distilled:
        """Distil all that waits, and return at the end."""
        with self.engine.batch() as tx:
            id: str | None = start(tx)
        done = Distilled()
        while id and (run := self.engine.get(id)):
            if run.status == "completed":
                id = run.result["next"]
                done.notes += run.result["notes"]
                done.left += run.result.get("left", [])
            elif run.finished:
                raise UserError(f"The distillation ended as {run.status}, and the notes still wait. {run.error or ''}")
            elif held := [each.error for each in self.engine.members(LINE) if each.error and self._is_held(each.id)]:
                raise UserError(f"{held[0]} The distillation is kept, and goes on by itself.")
            else:
                time.sleep(0.05)
        return done

    def _is_held(self, run: str) -> bool:
        """It waits for a key or for tomorrow's budget, which uses up no attempt."""
        status, failures = self.engine.query("HMGET", f"run:{run}", "status", "failures")
        return bool(status == "waiting" and not int(failures or 0))

    def run(self, ctx: Context) -> Any:
        """One batch. A larger backlog is a chain of runs."""
        if not (thought := ctx.step("think", self._think, ctx)):
            return {"notes": 0, "next": None}
        proposal, merges = Proposal.model_validate(thought), Changes()
        if len(proposal.revised) > self.settings.memory.budget:
            merges = Changes.model_validate(ctx.step("merge", self._merge, ctx, proposal))
        return ctx.step("apply", self._apply, ctx, proposal, merges)

    def _think(self, ctx: Context) -> Proposal | None:
        room = min(LARGEST_BATCH, self.models.window(self.models.small))
        waiting = self.library.backlog.waiting()
        if not (batch := list(_take(waiting, room))):
            return None
        seen, day = self.logs.read(MEMORY), batch[-1].at[:10]
        notes = "\n".join(f"- {_fitted(note, 2 * room)}" for note in batch)
        changes = self._ask(ctx, seen, f"New notes:\n{notes}", day)
        digests = defaultdict(list)
        for note in batch:
            digests[note.file].append(note.digest)
        return Proposal(notes=digests, day=day, more=any(waiting), seen=seen, changes=changes)

    def _merge(self, ctx: Context, proposal: Proposal) -> Changes:
        """The file would pass its budget, so the model is asked to shorten it and to rank what may leave."""
        seen = proposal.revised
        try:
            changes = self._ask(
                ctx, seen, prompt("merge", excess=len(seen) - self.settings.memory.budget), proposal.day
            )
        except UnusableAnswer:
            return Changes()
        return revising.sparing_identity(changes, seen)

    def _ask(self, ctx: Context, seen: str, task: str, day: str) -> Changes:
        budget, room = self.settings.memory.budget, min(LARGEST_BATCH, self.models.window(self.models.small))
        text = self.engine.redact(f"<memory>\n{seen[: 2 * room + budget]}\n</memory>\n\n{task}")
        system, fault = prompt("distill", budget=budget, size=len(seen)), ""
        for _ in range(TRIES):
            advice = fault and f"\n\nAn earlier answer was refused. {fault}"
            request = Request([system], [UserEntry(text=text + advice)], [UPDATE_MEMORY], max_tokens=16_000)
            reply = self.models.complete(ctx, request, Payer(cause="memory"), self.models.small)
            try:
                return self._accepted(reply, seen, day)
            except UserError as refusal:
                fault = str(refusal)
        raise UnusableAnswer(f"{self.models.small} gave no usable answer, so nothing was changed. {fault}")

    def _accepted(self, reply: Reply, seen: str, day: str) -> Changes:
        if reply.stop != "end":
            raise UserError("It was cut off.")
        if [call.name for call in reply.calls] != [UPDATE_MEMORY.name]:
            raise UserError("It was not exactly one call of update_memory.")
        given = reply.calls[0].arguments
        try:
            changes = Changes.model_validate(
                given if isinstance(given, str) else {name: value for name, value in given.items() if value is not None}
            )
        except ValidationError:
            raise UserError("Its arguments did not fit update_memory.") from None
        if revising.is_drastic(seen, revising.revise(seen, seen, changes, day).text, self.settings.memory.budget):
            raise UserError("It removed more than half of the memory.")
        return changes

    def _apply(self, ctx: Context, proposal: Proposal, merges: Changes) -> dict[str, Any]:
        history = self.library.history
        history.settle()
        with self.logs.lock():
            ctx.check()
            present = {file: {note.digest for note in self.logs.notes(file)} for file in proposal.notes}
            # A note that was changed or forgotten meanwhile must not reach MEMORY.md as it was.
            if not all(present[file].issuperset(digests) for file, digests in proposal.notes.items()):
                return {"notes": 0, "next": start(ctx.tx)}
            count = sum(map(len, proposal.notes.values()))
            message = f"Distil {count} note{'s' * (count != 1)}"
            with history.claim(ctx.run.id, message):
                left, was_full = self._write(proposal, merges)
                history.commit(message, ctx.run.id, [MEMORY, ARCHIVE])
            self.library.backlog.advance(proposal.notes)
        ctx.tx.emit("memory.distilled", {"notes": count})
        if left and was_full:
            fix = "To keep more, raise `memory.budget`. `agentd memory rollback` brings back the earlier file."
            self.notify(ctx.tx, f"The memory was full. {describe_left(left, MAX_NAMED)}\n\n{fix}")
        return {"notes": count, "left": left, "next": start(ctx.tx) if proposal.more else None}

    def _write(self, proposal: Proposal, merges: Changes) -> tuple[list[str], bool]:
        """Returns the entries that left, and whether room had to be made.

        The archive is written first, so that a kill in between loses nothing.
        """
        current, today = self.logs.read(MEMORY), datetime.now(self.settings.zone).date()
        budget, expected = self.settings.memory.budget, proposal.revised
        revised = revising.revise(proposal.seen, current, proposal.changes, proposal.day)
        merged = revising.revise(expected, revised.text, merges, proposal.day)
        fitted = revising.fit(merged, proposal.seen, budget, merges)
        left = dict.fromkeys(revised.left + fitted.left)
        archived = set(self.logs.read(ARCHIVE).splitlines())
        label = f"- Left {MEMORY} on {today}: "
        self.logs.append(ARCHIVE, [label + entry for entry in left if label + entry not in archived])
        if self.logs.read(MEMORY) != current:  # an editor takes no lock
            return self._write(proposal, merges)
        if fitted.text != current:
            self.logs.write(MEMORY, fitted.text)
        # After a kill, an earlier attempt has already moved some.
        moved = [entry.text for entry in revising.entries(proposal.seen) if label + entry.text in archived]
        staying = {entry.text for entry in revising.entries(fitted.text)}
        gone = [entry for entry in dict.fromkeys([*left, *moved]) if entry not in staying]
        return gone, max(len(expected), len(revised.text)) > budget


def _take(notes: Iterator[Note], room: int) -> Iterator[Note]:
    for note in notes:
        yield note
        if (room := room - len(str(note))) <= 0:
            return


def _fitted(note: Note, length: int) -> str:
    return f"{str(note)[:length]}… (the rest is at {note.source})" if len(str(note)) > length else str(note)
