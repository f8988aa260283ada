"""Notes are saved in a run of their own, so that waiting for the owner's approval blocks no turn."""

from collections.abc import Sequence

from agentd.durable import Batch, Context
from agentd.errors import UserError
from agentd.loop.feature import TurnHooks
from agentd.loop.scope import Scope
from agentd.memory.models import NOTING, NotingInput
from agentd.memory.notes import one_line
from agentd.memory.service import MemoryService
from agentd.safety.access import Permission
from agentd.safety.policy import Policy


class NoteFacts(TurnHooks):
    def on_facts(self, ctx: Context, scope: Scope, facts: list[str]) -> None:
        note_later(ctx.tx, scope, facts)


def note_later(tx: Batch, scope: Scope, notes: list[str]) -> None:
    tx.spawn(NOTING, NotingInput(scope=scope, notes=notes), conversation=scope.chat)


def noting(memory: MemoryService, policy: Policy, ctx: Context, input: NotingInput) -> str:
    notes = [one_line(note) for note in input.notes]
    permissions = [permission_for(notes)]
    if ctx.step("check", lambda: bool(policy.unmet(input.scope, permissions))):
        try:
            policy.ask(ctx, input.scope, permissions)
        except UserError as refusal:
            return str(refusal)
    return str(ctx.step("note", memory.remember, ctx, notes))


def permission_for(notes: Sequence[str]) -> Permission:
    return Permission(kind="standing", subject="a note", detail="\n".join(notes))
