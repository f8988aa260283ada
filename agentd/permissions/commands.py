"""The owner's side of the policy: questions and their answers, and what is opened to the agent."""

import re
from functools import partial

from agentd.durable import Batch, Context
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext, Feature, PeriodicTask, TurnHooks
from agentd.loop.models import Button
from agentd.loop.scope import Opening, Scope
from agentd.loop.store.chats import Chats
from agentd.safety.approvals import ApprovalRequest, Extent, span
from agentd.safety.grants import ALWAYS, Grant

EXTENTS: dict[str, Extent] = {"": "once", "once": "once", "always": "always"}
EXTENTS |= dict.fromkeys(("chat", "conversation", "goal", "function"), "chat")


class PermissionHooks(TurnHooks):
    def __init__(self, core: Core) -> None:
        self.core = core

    def on_open(self, ctx: Context, opening: Opening) -> None:
        mention_questions(self.core, ctx, opening)

    def on_stop(self, conversation: str, tx: Batch) -> None:
        self.core.policy.grants.end(tx, f"chat:{conversation}")


def feature(core: Core) -> Feature:
    table = (
        ("approve", "Approve what waits: /approve [ID] [chat or always]", approve),
        ("deny", "Refuse it: /deny [ID] [REASON]", deny),
        ("allow", "Open a folder or a host to the agent: /allow PATH_OR_HOST", allow),
        ("grants", "List what you have allowed", list_grants),
        ("revoke", "Take a grant back: /revoke ID_OR_SUBJECT", revoke),
    )
    policy = core.policy
    return Feature(
        commands=[Command(name, help, partial(run, core)) for name, help, run in table],
        sections={"Secrets": partial(secrets_section, core)},
        hooks=PermissionHooks(core),
        periodic_tasks=[PeriodicTask(3600, policy.approvals.sweep), PeriodicTask(3600, policy.grants.sweep)],
        problems=lambda: [core.sandbox.fault() or ""],
        details=lambda: {"approvals": f"{count} waiting" if (count := len(policy.approvals.pending())) else ""},
    )


def post(chats: Chats, tx: Batch, question: ApprovalRequest) -> None:
    access, buttons = question.access, [Button(label=label, command=to) for label, to in question.choices.items()]
    chats.say(tx, access.chat, question.text, access.route, outside=access.exposed, buttons=buttons, id=question.id)


def mention_questions(core: Core, ctx: Context, opening: Opening) -> None:
    """So that the model can answer "what is this for?"."""
    if any(entry.sender == "owner" for entry in opening.entries):
        for question in core.policy.approvals.pending(opening.scope.chat):
            text = f"Job {question.run} waits for the owner to send /approve {question.id} or /deny {question.id}."
            opening.entries.insert(0, UserEntry(text=f"<notes>{text}</notes>"))


def secrets_section(core: Core, scope: Scope) -> str:
    grants = core.secrets.grants().items() if scope.private else ()
    listed = "; ".join(f"{name} to {', '.join(holders)}" for name, holders in grants if holders)
    return listed and f"Granted: {listed}. A program gets its own as variables, if the command runs nothing else."


def approve(core: Core, typed: CommandContext) -> str:
    question, rest = _meant(core, typed)
    if not (extent := EXTENTS.get(rest.lower())):
        raise UserError("Say /approve ID, /approve ID chat or /approve ID always.")
    if not (grants := core.policy.approvals.approve(typed.tx, question, extent)):
        return "Approved."
    holder = min(grant.holder for grant in grants).partition(":")[0]
    return (
        f"Approved {'from now on' if holder == ALWAYS else f'for this {holder}'}. /grants lists what you have allowed."
    )


def deny(core: Core, typed: CommandContext) -> str:
    core.policy.approvals.deny(typed.tx, *_meant(core, typed))
    return "Denied."


def _meant(core: Core, typed: CommandContext) -> tuple[ApprovalRequest, str]:
    """The question that a command answers, and the rest of the command."""
    approvals = core.policy.approvals
    if named := re.fullmatch(r"([0-9a-f]{8})\b\s*(.*)", typed.argument, re.IGNORECASE | re.DOTALL):
        return approvals.find(named[1]), named[2]
    waiting = approvals.pending(typed.conversation) or approvals.pending()
    if len(waiting) > 1:
        raise UserError(f"Several approvals are waiting. Name one: {', '.join(question.id for question in waiting)}.")
    if not waiting:
        raise UserError("Nothing is waiting for approval.")
    if not _could_have_read(core, typed, question := waiting[0]):
        raise UserError(
            f"That does not count, since request {question.id} had not reached you when you sent it. Read it in "
            f"{span(question.access.chat)}, then send /approve {question.id} or /deny {question.id}."
        )
    return question, typed.argument


def _could_have_read(core: Core, typed: CommandContext, question: ApprovalRequest) -> bool:
    """For an answer that names no question. Whoever names one has seen it."""
    access = question.access
    route = core.chats.get(access.chat).route if access.route is None else access.route
    # The order of a chat's messages is exact, and clocks are not.
    if route and route == typed.route:
        return core.chats.was_delivered(route, question.id, before=typed.position)
    if route and typed.route and not core.chats.was_delivered(route, question.id):
        return False
    return typed.as_of is None or question.at <= typed.as_of


def allow(core: Core, typed: CommandContext) -> str:
    if not typed.argument:
        return list_grants(core, typed)
    grant, outcome = core.policy.allow(typed.tx, typed.argument)
    core.chats.mention(typed.tx, typed.conversation, f"The owner granted you: {grant.kind} {grant.subject}")
    return outcome


def list_grants(core: Core, typed: CommandContext) -> str:
    fixed = [f"- folder `{folder}`" for folder in (core.home.workspace, *core.settings.folders)]
    return "\n".join([*fixed, *(f"- {_described(grant)}: /revoke {grant.id}" for grant in core.policy.grants.all())])


def revoke(core: Core, typed: CommandContext) -> str:
    return f"Revoked {', '.join(map(_described, core.policy.grants.revoke(typed.tx, typed.argument)))}."


def _described(grant: Grant) -> str:
    return f"{grant.kind} {span(grant.subject)}" + ("" if grant.holder == ALWAYS else f" for {span(grant.holder)}")
