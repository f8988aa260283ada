"""/undo, and the hooks that record each turn's changes."""

import hashlib
import re
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentd.durable import Context, Handler
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.feature import Command, CommandContext, Daemon, Feature, PeriodicTask, TurnHooks, Undoable
from agentd.loop.models import TURN
from agentd.loop.scope import Opening
from agentd.safety.access import Access, Permission
from agentd.safety.quoting import span
from agentd.workbench.shell import INSTALLED
from agentd.workbench.undo import wording
from agentd.workbench.undo.models import Turn
from agentd.workbench.undo.service import FIRST_COPY, UndoService

USAGE = "/undo [list | ID] [all]"
IN_WORDS = re.compile(
    r"((no|oops|sorry|actually|please|(can|could) you)\W+)*"
    r"(undo|(undo|revert) (that|this|it|(that|the last) change)|take that back)(\W+please)?\W*"
)
MENTION = re.compile(r"\b(undo|revert|roll back)\b", re.IGNORECASE)
NOTE = (
    "<notes>You cannot undo. To take back a turn's changes to files exactly, the owner sends /undo, "
    "or /undo list to choose the turn.</notes>"
)


def feature(undo: UndoService) -> Feature:
    undo.core.policy.on_folder_opened = undo.on_folder_opened
    return Feature(
        commands=[Command("undo", f"Take back the last turn's file changes: {USAGE}", partial(undo_command, undo))],
        runs=[Handler(FIRST_COPY, lambda ctx, _: undo.prepare())],
        hooks=UndoHooks(undo),
        daemons=[Daemon("worker", undo.prepare)],
        periodic_tasks=[PeriodicTask(3600, undo.prune)],
        undoers={INSTALLED.kind: _leave_packages},
        erase=undo.erase,
        details=undo.details,
    )


def _leave_packages(action: Undoable) -> None:
    raise UserError("undo does not uninstall; `/packages clear` removes all that commands installed")


class UndoHooks(TurnHooks):
    def __init__(self, undo: UndoService) -> None:
        self.undo = undo

    def on_message(self, message: CommandContext) -> str | None:
        """Words such as "undo that" are /undo, if the turn that answered last changed something."""
        if not IN_WORDS.fullmatch(message.argument.strip().lower()):
            return None
        core, chat = self.undo.core, message.conversation
        if earlier := self.undo.report(_key(message)):
            return wording.for_owner(earlier)
        answers = [each for each in core.feed.messages(chat, 20) if each["role"] == "assistant" and each["run"]]
        turns = self.undo.turns(chat, 1, 0, answers[-1]["run"]) if answers else []
        if not turns or turns[0].undone_by or any(run.kind == TURN.name for run in core.chats.runs(chat)):
            return None
        return undo_command(self.undo, replace(message, argument=turns[0].id))

    def on_open(self, ctx: Context, opening: Opening) -> None:
        """Other wordings reach the model, whose prompt has no room for /undo."""
        is_mentioned = any(entry.sender == "owner" and MENTION.search(entry.text) for entry in opening.entries)
        if is_mentioned and self.undo.turns(opening.scope.chat, 1, 0):
            opening.entries.insert(0, UserEntry(text=NOTE))

    def around_change(self, ctx: Context, access: Access, path: Path | None) -> AbstractContextManager[None]:
        return self.undo.recorder.recording(_turn(ctx, access), self.undo.area(access.folder), path)

    def folder_permissions(self, access: Access) -> list[Permission]:
        refusals = self.undo.refusals(self.undo.area(access.folder))
        return [Permission(kind="no_undo", subject=root, detail="", even_trusted=True) for root in refusals]

    def on_undoable(self, ctx: Context, access: Access, action: Undoable) -> None:
        self.undo.record(_turn(ctx, access), action)


def _turn(ctx: Context, access: Access) -> Turn:
    job = access.job
    title = job.title if job and job.kind == "request" else f"{job.kind}: {job.title}" if job else ""
    return Turn(id=access.run or ctx.run.id, chat=access.chat, title=title or ctx.run.kind)


def _key(command: CommandContext) -> str:
    """A message that is delivered twice undoes once."""
    return hashlib.sha256(f"{command.conversation} {command.id}".encode()).hexdigest()[:12]


def undo_command(undo: UndoService, command: CommandContext) -> str:
    words, chat = command.argument.lower().split(), command.conversation
    # A group sees only its own turns.
    visible = None if undo.core.chats.is_private(chat) else chat
    if words == ["list"]:
        lines = [
            f"- `/undo {turn.id}` {span(turn.title[:60])}: {span(wording.summary(turn))}"
            + (" (undone)" if turn.undone_by else "")
            for turn in undo.turns(visible, 10)
        ]
        return "\n".join(lines) or "No turn has changed a file lately."
    ids = [word for word in words if word != "all"]
    if len(ids) > 1:
        raise UserError(f"Name one turn at most: {USAGE}")
    if ids and visible and ids[0] not in (turn.id for turn in undo.turns(visible, 100, 0)):
        raise UserError("This chat has no such turn. `/undo list` shows the ids.")
    key = _key(command) if command.id else None
    report = undo.undo(ids[0] if ids else None, chat=chat, everything="all" in words, key=key)
    remark = "\nBackground work of this chat is still running. /stop ends it." if undo.core.chats.jobs(chat) else ""
    return wording.for_owner(report) + remark
