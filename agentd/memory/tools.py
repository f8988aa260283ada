"""remember and recall."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import Field

from agentd.durable import Batch, Context, Kind
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.memory import words
from agentd.memory.distilling import Distiller
from agentd.memory.notes import Note, one_line
from agentd.memory.service import MemoryService
from agentd.safety.access import Permission

NOTING = Kind("noting", quiet=True)
MAX_NOTE_LENGTH = 2000
RESULTS = 10
EXCERPT, OPENED = 600, 12_000
PATIENCE = 3  # seconds that a turn waits for the index


class Remember(Arguments):
    """Save one lasting fact, preference or decision, worded to make sense on its own."""

    note: str = Field(max_length=MAX_NOTE_LENGTH)


class Recall(Arguments):
    """Search your notes and all past conversations by keywords. Or give a result's `source` to read around it."""

    query: str = ""
    source: str | None = None


def library(core: Core) -> MemoryService:
    return MemoryService(core.home, core.settings, core.feed.archive, core.chats.active_since)


def distiller(core: Core) -> Distiller:
    return Distiller(core.part(library), core.models, lambda tx, text: core.chats.notify(tx, None, text))


def tools(core: Core) -> list[Tool[Any]]:
    return [
        Tool("remember", Remember, partial(remember, core), "keyed", offered=lambda scope: scope.private),
        Tool("recall", Recall, partial(recall, core), "read"),
    ]


def remember(core: Core, context: ToolContext, arguments: Remember) -> str:
    if not (note := one_line(core.secrets.redact(arguments.note))):
        raise UserError("The note is empty.")
    if core.policy.unmet(context.scope, [_need([note])]):
        note_later(context.ctx.tx, context.scope, [note])
        return "Outside text was read, so the owner is asked whether to keep this note. Go on without waiting."
    return _write(core, context.ctx, [note])


def _write(core: Core, ctx: Context, notes: Sequence[str]) -> str:
    memory = core.part(library)
    with memory.history.claim(ctx.run.id, "Take a note"):
        memory.logs.remember(notes, ctx.run.created)
    return "Noted."


def note_later(tx: Batch, scope: Scope, notes: Sequence[str]) -> None:
    """In a run of its own, so that the offer of an exposed note blocks nothing and outlives the turn."""
    tx.spawn(NOTING, {"scope": scope, "notes": notes}, conversation=scope.chat)


def noting(core: Core, ctx: Context) -> str:
    scope, notes = Scope.model_validate(ctx.input["scope"]), [one_line(note) for note in ctx.input["notes"]]
    needs = [_need(notes)]
    if ctx.step("check", lambda: bool(core.policy.unmet(scope, needs))):
        try:
            core.policy.ask(ctx, scope, needs)
        except UserError as refusal:
            return str(refusal)
    return str(ctx.step("note", _write, core, ctx, notes))


def _need(notes: Sequence[str]) -> Permission:
    return Permission(kind="standing", subject="a note", detail="\n".join(notes))


def recall(core: Core, context: ToolContext, arguments: Recall) -> Output:
    memory, only = core.part(library), None if context.scope.private else context.scope.chat
    if arguments.source:
        found = memory.around(arguments.source, only, PATIENCE)
        notes = found.notes
    elif arguments.query.strip():
        found = memory.search(arguments.query, RESULTS + 1, only, PATIENCE)
        # The question that is being answered matches best, and tells nothing.
        here = memory.messages.file(context.scope.chat)
        asked = [message["text"] for message in core.feed.messages(context.scope.chat, 1) if message["role"] == "user"]
        notes = [note for note in found.notes if not (note.file == here and note.text in asked)][:RESULTS]
    else:
        raise UserError("Give a `query` or a `source`.")
    lines = [_line(note, arguments) for note in notes] or ["Nothing matches. Try other words."]
    if not found.complete:
        lines.append("The history is still being indexed, so more may be found in a minute.")
    return Output("\n".join(lines), outside=any(note.outside for note in notes))


def _line(note: Note, arguments: Recall) -> str:
    text = words.excerpt(note.text, arguments.query, OPENED if note.source == arguments.source else EXCERPT)
    return f"[{note.label}] {text}"
