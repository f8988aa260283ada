"""Approvals and grants, from a chat."""

from functools import partial

from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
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
        hooks=PermissionTurns(core, answers),
        periodic_tasks=[PeriodicTask(600, approvals.sweep)],
        problems=lambda: [core.sandbox.fault() or ""],
        details=lambda: {"approvals": f"{count} waiting" if (count := len(approvals.pending())) else ""},
    )
