"""Distillation: the small model reads a batch of waiting notes and proposes changes to MEMORY.md."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from pydantic import ValidationError

from agentd.durable import Batch, Context
from agentd.errors import UserError
from agentd.llm.entries import Reply, Request, ToolSpec, UserEntry
from agentd.llm.models import Models
from agentd.llm.spending import Payer
from agentd.loop.store.chats import Chats
from agentd.memory import revising
from agentd.memory.logs import ARCHIVE, MEMORY
from agentd.memory.models import DISTILLATION, Distilled, Proposal
from agentd.memory.notes import Note
from agentd.memory.revising import Changes
from agentd.memory.store import MemoryStore
from agentd.prompts import prompt

GROUP = "distillation"  # also the runs' key, so that only one runs at a time
MAX_BATCH_LENGTH = 24_000  # characters
MAX_TRIES = 2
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


def describe_left(entries: list[str], limit: int | None = None) -> str:
    lines = [f"- {entry[:200]}…" if len(entry) > 200 else f"- {entry}" for entry in entries[:limit]]
    if len(lines) < len(entries):
        lines.append(f"…and {len(entries) - len(lines)} more.")
    count = "1 entry" if len(entries) == 1 else f"{len(entries):,} entries"
    return "\n".join([f"{count} left {MEMORY} for {ARCHIVE}, where recall still finds them:", *lines])


class UnusableAnswer(UserError):
    pass


def start(tx: Batch) -> str:
    return tx.spawn(DISTILLATION, None, key=GROUP, group=GROUP)


class Distiller:
    def __init__(self, store: MemoryStore, models: Models, chats: Chats) -> None:
        self.store = store
        self.logs = store.logs
        self.settings = store.settings
        self.models = models
        self.chats = chats

    def run(self, ctx: Context, _: None) -> Distilled:
        """Distil one batch. A larger backlog is a chain of runs."""
        stored = ctx.step("think", self._think, ctx)
        if not stored:
            return Distilled()
        proposal, merges = Proposal.model_validate(stored), Changes()
        if len(proposal.revised) > self.settings.memory.budget:
            merges = Changes.model_validate(ctx.step("merge", self._merge, ctx, proposal))
        return Distilled.model_validate(ctx.step("apply", self._apply, ctx, proposal, merges))

    def _batch_length(self) -> int:
        return min(MAX_BATCH_LENGTH, self.models.window(self.models.small))

    def _think(self, ctx: Context) -> Proposal | None:
        room = self._batch_length()
        waiting = self.store.backlog.waiting()
        batch = list(_take(waiting, room))
        if not batch:
            return None
        seen, day = self.logs.read(MEMORY), batch[-1].at[:10]
        notes = "\n".join(f"- {_clipped(note, 2 * room)}" for note in batch)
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
        budget, room = self.settings.memory.budget, self._batch_length()
        text = self.models.engine.redact(f"<memory>\n{seen[: 2 * room + budget]}\n</memory>\n\n{task}")
        system, fault = prompt("distill", budget=budget, size=len(seen)), ""
        for _ in range(MAX_TRIES):
            advice = f"\n\nAn earlier answer was refused. {fault}" if fault else ""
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

    def _apply(self, ctx: Context, proposal: Proposal, merges: Changes) -> Distilled:
        history = self.store.history
        history.settle()
        with self.logs.lock():
            ctx.check()
            present = {file: {note.digest for note in self.logs.notes(file)} for file in proposal.notes}
            # A note that was changed or forgotten meanwhile must not reach MEMORY.md as it was.
            if not all(present[file].issuperset(digests) for file, digests in proposal.notes.items()):
                return Distilled(next=start(ctx.tx))
            count = sum(map(len, proposal.notes.values()))
            message = "Distil 1 note" if count == 1 else f"Distil {count} notes"
            with history.claim(ctx.run.id, message):
                left, was_full = self._write(proposal, merges)
                history.commit(message, ctx.run.id, [MEMORY, ARCHIVE])
            self.store.backlog.advance(proposal.notes)
        ctx.tx.emit("memory.distilled", {"notes": count})
        if left and was_full:
            fix = "To keep more, raise `memory.budget`. `agentd memory rollback` brings back the earlier file."
            self.chats.notify(ctx.tx, None, f"The memory was full. {describe_left(left, MAX_NAMED)}\n\n{fix}")
        return Distilled(notes=count, left=left, next=start(ctx.tx) if proposal.more else None)

    def _write(self, proposal: Proposal, merges: Changes) -> tuple[list[str], bool]:
        """Returns the entries that left MEMORY.md, and whether it was over its budget.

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
        if self.logs.read(MEMORY) != current:  # the owner saved it meanwhile, and editors take no lock
            return self._write(proposal, merges)
        if fitted.text != current:
            self.logs.write(MEMORY, fitted.text)
        # An earlier attempt that was killed may already have archived some entries.
        moved = [entry.text for entry in revising.entries(proposal.seen) if label + entry.text in archived]
        staying = {entry.text for entry in revising.entries(fitted.text)}
        gone = [entry for entry in dict.fromkeys([*left, *moved]) if entry not in staying]
        return gone, max(len(expected), len(revised.text)) > budget


def _take(notes: Iterator[Note], room: int) -> Iterator[Note]:
    for note in notes:
        yield note
        room -= len(str(note))
        if room <= 0:
            return


def _clipped(note: Note, length: int) -> str:
    return f"{str(note)[:length]}… (the rest is at {note.source})" if len(str(note)) > length else str(note)
