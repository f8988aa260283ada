"""Approvals and grants, from a chat."""

from functools import partial

from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.loop.scope import Scope
from agentd.loop.tools import Output
from agentd.permissions.answers import Answers
from agentd.permissions.commands import GrantCommands
from agentd.permissions.prompts import secrets_section
from agentd.permissions.questions import Questions
from agentd.permissions.turns import PermissionTurns


def feature(core: Core) -> Feature:
    approvals = core.policy.approvals
    answers = Answers(approvals, Questions(core.chats, core.features), core.chats)
    return Feature(
        commands=[*answers.commands(), *GrantCommands(core).commands()],
        sections={"Secrets": partial(secrets_section, core.secrets)},
        lookups={"questions": partial(_questions, answers)},
        hooks=PermissionTurns(core, answers),
        periodic_tasks=[PeriodicTask(600, approvals.sweep)],
        problems=lambda: [core.sandbox.fault() or ""],
        details=lambda: {"approvals": f"{count} waiting" if (count := len(approvals.pending())) else ""},
    )


def _questions(answers: Answers, scope: Scope, name: str) -> Output:
    """Those that wait, as the owner saw them. A stranger may have steered what they ask for."""
    waiting = answers.visible_from(scope.chat)
    named = [request for request in waiting if request.id == name]
    texts = [f"/approve {request.id}\n{request.text}" for request in named or waiting]
    return Output("\n\n".join(texts), outside=True) if texts else Output("No question waits.")
