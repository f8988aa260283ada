"""The owner's side of the policy: questions and their answers, and what is opened to the agent."""

import re
from functools import partial

from agentd.durable import Batch, Context
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.chats import Button
from agentd.loop.core import App, Command, CommandContext
from agentd.loop.scope import Opening, Scope
from agentd.safety.approvals import ApprovalRequest, Extent, span
from agentd.safety.grants import ALWAYS, Grant

EXTENTS: dict[str, Extent] = {"": "once", "once": "once", "always": "always"}
EXTENTS |= dict.fromkeys(("chat", "conversation", "goal", "function"), "chat")


def install(app: App) -> None:
    for name, help, run in (
        ("approve", "Approve what waits: /approve [ID] [chat or always]", approve),
        ("deny", "Refuse it: /deny [ID] [REASON]", deny),
        ("allow", "Open a folder or a host to the agent: /allow PATH_OR_HOST", allow),
        ("grants", "List what you have allowed", list_grants),
        ("revoke", "Take a grant back: /revoke ID_OR_SUBJECT", revoke),
    ):
        app.commands[name] = Command(help, partial(run, app))
    policy = app.policy
    policy.approvals.on_question.append(partial(post, app))
    app.hooks.opening.append(partial(mention_questions, app))
    app.hooks.stopped.append(lambda conversation, tx: policy.grants.end(tx, f"chat:{conversation}"))
    app.hooks.sections["Secrets"] = partial(secrets_section, app)
    app.chores += [(3600, policy.approvals.sweep), (3600, policy.grants.sweep)]
    app.problems.append(lambda: [fault] if (fault := app.sandbox.fault()) else [])
    app.details["approvals"] = lambda: f"{count} waiting" if (count := len(policy.approvals.pending())) else ""


def post(app: App, tx: Batch, question: ApprovalRequest) -> None:
    access, buttons = question.access, [Button(label=label, command=to) for label, to in question.choices.items()]
    app.chats.say(tx, access.chat, question.text, access.route, outside=access.exposed, buttons=buttons, id=question.id)


def mention_questions(app: App, ctx: Context, opening: Opening) -> None:
    """So that the model can answer "what is this for?"."""
    if any(entry.sender == "owner" for entry in opening.entries):
        for question in app.policy.approvals.pending(opening.scope.chat):
            text = f"Job {question.run} waits for the owner to send /approve {question.id} or /deny {question.id}."
            opening.entries.insert(0, UserEntry(text=f"<notes>{text}</notes>"))


def secrets_section(app: App, scope: Scope) -> str:
    grants = app.secrets.grants().items() if scope.private else ()
    listed = "; ".join(f"{name} to {', '.join(holders)}" for name, holders in grants if holders)
    return listed and f"Granted: {listed}. A program gets its own as variables, if the command runs nothing else."


def approve(app: App, typed: CommandContext) -> str:
    question, rest = _meant(app, typed)
    if not (extent := EXTENTS.get(rest.lower())):
        raise UserError("Say /approve ID, /approve ID chat or /approve ID always.")
    if not (grants := app.policy.approvals.approve(typed.tx, question, extent)):
        return "Approved."
    holder = min(grant.holder for grant in grants).partition(":")[0]
    return (
        f"Approved {'from now on' if holder == ALWAYS else f'for this {holder}'}. /grants lists what you have allowed."
    )


def deny(app: App, typed: CommandContext) -> str:
    app.policy.approvals.deny(typed.tx, *_meant(app, typed))
    return "Denied."


def _meant(app: App, typed: CommandContext) -> tuple[ApprovalRequest, str]:
    """The question that a command answers, and the rest of the command."""
    approvals = app.policy.approvals
    if named := re.fullmatch(r"([0-9a-f]{8})\b\s*(.*)", typed.argument, re.IGNORECASE | re.DOTALL):
        return approvals.find(named[1]), named[2]
    waiting = approvals.pending(typed.conversation) or approvals.pending()
    if len(waiting) > 1:
        raise UserError(f"Several approvals are waiting. Name one: {', '.join(question.id for question in waiting)}.")
    if not waiting:
        raise UserError("Nothing is waiting for approval.")
    if not _could_have_read(app, typed, question := waiting[0]):
        raise UserError(
            f"That does not count, since request {question.id} had not reached you when you sent it. Read it in "
            f"{span(question.access.chat)}, then send /approve {question.id} or /deny {question.id}."
        )
    return question, typed.argument


def _could_have_read(app: App, typed: CommandContext, question: ApprovalRequest) -> bool:
    """For an answer that names no question. Whoever names one has seen it."""
    access = question.access
    route = app.chats.get(access.chat).route if access.route is None else access.route
    # The order of a chat's messages is exact, and clocks are not.
    if route and route == typed.route:
        return app.chats.was_delivered(route, question.id, before=typed.position)
    if route and typed.route and not app.chats.was_delivered(route, question.id):
        return False
    return typed.as_of is None or question.at <= typed.as_of


def allow(app: App, typed: CommandContext) -> str:
    if not typed.argument:
        return list_grants(app, typed)
    grant, outcome = app.policy.allow(typed.tx, typed.argument)
    app.chats.mention(typed.tx, typed.conversation, f"The owner granted you: {grant.kind} {grant.subject}")
    return outcome


def list_grants(app: App, typed: CommandContext) -> str:
    fixed = [f"- folder `{folder}`" for folder in (app.home.workspace, *app.settings.folders)]
    return "\n".join([*fixed, *(f"- {_described(grant)}: /revoke {grant.id}" for grant in app.policy.grants.all())])


def revoke(app: App, typed: CommandContext) -> str:
    return f"Revoked {', '.join(map(_described, app.policy.grants.revoke(typed.tx, typed.argument)))}."


def _described(grant: Grant) -> str:
    return f"{grant.kind} {span(grant.subject)}" + ("" if grant.holder == ALWAYS else f" for {span(grant.holder)}")
