"""/accept: the owner's review of changes to files that other programs run unasked."""

from pathlib import Path

from agentd.errors import UserError, explain
from agentd.loop.feature import CommandContext
from agentd.safety.access import Access
from agentd.safety.quoting import code_block, span
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.workbench import tracked

MAX_SHOWN, MAX_DIFF_LENGTH = 10, 3000


def accept(sandbox: Sandbox, secrets: Secrets, command: CommandContext) -> str:
    """Only this listing gives the ids, so that the owner has seen a change before accepting it."""
    changes = sandbox.guard.changes
    if ids := command.argument.split():
        try:
            paths = [changes.accept(id).path for id in ids]
        except OSError as error:
            raise UserError(f"The change could not be applied. {explain(error)}") from None
        tracked.track_again(sandbox, Access(chat=command.conversation), list(map(Path, paths)))
        return "\n".join(f"Applied the change to {span(path)}." for path in paths)
    if not (waiting := changes.waiting()):
        return "No changes are set aside."
    parts = ["I set these aside, since git, an editor or I would act on them without asking."]
    for change in waiting[:MAX_SHOWN]:
        if len(diff := secrets.redact(change.diff())) > MAX_DIFF_LENGTH:
            diff = f"{diff[:MAX_DIFF_LENGTH]}\n[Cut short. All of it is in {changes.folder / change.id}.json]"
        parts.append(f"{code_block(diff)}\nTo apply it: /accept {change.id}")
    if more := len(waiting[MAX_SHOWN:]):
        parts.append(f"{more} older ones follow once these are applied.")
    return "\n\n".join(parts)
