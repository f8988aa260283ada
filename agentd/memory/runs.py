"""Saves the facts that a compaction finds, and offers the owner the untrusted notes."""

from collections.abc import Sequence

from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.memory.models import NOTING, NotingInput
from agentd.memory.relevant import RelevantNotes
from agentd.memory.service import MemoryService
from agentd.safety.access import Permission
from agentd.safety.models import NOTE
from agentd.safety.policy import Policy


class MemoryHooks(RelevantNotes):
    def on_facts(self, ctx: Context, scope: Scope, facts: list[str]) -> None:
        """In a run of its own, so that a log that cannot be written fails no turn."""
        ctx.tx.spawn(NOTING, NotingInput(scope=scope, notes=facts), conversation=scope.chat)


def noting(memory: MemoryService, policy: Policy, ctx: Context, input: NotingInput) -> str:
    # Only a run from format 1 has stored True here: it asked about an untrusted note, and may still be waiting.
    was_asked = ctx.step("check", lambda: False)
    is_kept = was_asked and _is_approved(policy, ctx, input.scope, input.notes)
    if was_asked and not is_kept:
        return "Not kept."
    return str(ctx.step("note", memory.remember, ctx, input.notes, input.scope.exposed and not is_kept))


def offer(memory: MemoryService, policy: Policy, ctx: Context, input: NotingInput) -> str:
    def keep() -> None:
        with memory.history.claim(ctx.run.id, "Keep the offered notes"):
            memory.untrusted.keep(input.notes, ctx.run.created)

    ctx.step("mark", memory.untrusted.mark_offered, input.notes)
    if not _is_approved(policy, ctx, input.scope, input.notes):
        return "Not kept."
    ctx.step("keep", keep)
    return "Kept."


def _is_approved(policy: Policy, ctx: Context, scope: Scope, notes: Sequence[str]) -> bool:
    detail = "\n".join(f"- {note}" for note in notes)
    try:
        policy.ask(ctx, scope, [Permission(kind="standing", subject=NOTE, detail=detail, once=True)])
    except UserError:
        return False
    return True
