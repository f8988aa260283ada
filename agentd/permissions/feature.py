"""Approvals and grants, from a chat."""

from functools import partial

from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.permissions.commands import PermissionCommands
from agentd.permissions.prompts import PermissionHooks, secrets_section


def feature(core: Core) -> Feature:
    policy = core.policy
    return Feature(
        commands=PermissionCommands(policy, core.chats).commands(),
        sections={"Secrets": partial(secrets_section, core.secrets)},
        hooks=PermissionHooks(policy),
        periodic_tasks=[PeriodicTask(3600, policy.approvals.sweep), PeriodicTask(3600, policy.grants.sweep)],
        problems=lambda: [core.sandbox.fault() or ""],
        details=lambda: {"approvals": f"{count} waiting" if (count := len(policy.approvals.pending())) else ""},
    )
