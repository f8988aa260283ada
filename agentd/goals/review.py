"""The end of each turn: the owner's checks, then a judge. Neither holds up the conversation."""

import time
from typing import Any

from agentd.durable import Context, new_id
from agentd.goals.decisions import Findings, is_deferred, rule
from agentd.goals.judging import JUDGE_TOOLS, ask_judge
from agentd.goals.models import Goal
from agentd.goals.progress import mark
from agentd.goals.protection import Protected, originals
from agentd.goals.steering import jobs_of, scope_of
from agentd.goals.store import GoalStore
from agentd.loop.core import Core
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.workbench.shell import run_command

CHECK_SECONDS = 1800
CHECK_OUTPUT = 6000  # characters of each


def review(core: Core, ctx: Context) -> str:
    goal = Goal.model_validate(ctx.input["goal"])
    base = Scope(chat=goal.conversation, conversation=goal.conversation, route=goal.route, exposed=goal.exposed)
    scope = scope_of(goal, base.but(role="judge", private=False, tools=JUDGE_TOOLS))
    found = Findings.model_validate(ctx.input["findings"] | ctx.step("look", _look, core, goal))
    if not is_deferred(goal, found):
        _check(core, ctx, goal, scope, found)
        if not found.failed:
            ask_judge(core, ctx, goal, scope, found)
    return str(ctx.step("rule", _rule, core, ctx, goal, found))


def _look(core: Core, goal: Goal) -> dict[str, Any]:
    return {"files": mark(core, goal), "jobs": bool(jobs_of(core, goal))}


def _check(core: Core, ctx: Context, goal: Goal, scope: Scope, found: Findings) -> None:
    if goal.checks:
        core.sandbox.seek_approval(ctx, scope, "the goal's checks", "\n".join(goal.checks))
    before = ctx.step("protect", _violations, core, goal, True)
    ran = [ctx.step("check", _run, core, ctx, scope, command) for command in goal.checks]
    # A check runs the worker's code, which could change them too. What it adds shows at the next review.
    tampering = before or ctx.step("protect", _violations, core, goal, False)
    found.failed = bool(tampering) or not all(each["passed"] for each in ran)
    found.checks = "\n\n".join(filter(None, [tampering, *(each["text"] for each in ran)]))
    found.exposed = any(each["outside"] for each in ran)


def _violations(core: Core, goal: Goal, additions: bool) -> str:
    lines = [f"- {what}: {name}" for what, name in Protected(core, goal).violations() if additions or what != "added"]
    if not lines:
        return ""
    fix = f"Remove the added ones and restore the others. Copies of the originals are in {originals(core, goal)}"
    return f"Protected files differ from when the goal was set.\n{clip(chr(10).join(lines), 3000)}\n{fix}"


def _run(core: Core, ctx: Context, scope: Scope, command: str) -> dict[str, Any]:
    log = core.home.outputs / f"check-{new_id()}.txt"
    ended = run_command(core, ctx, scope, command, CHECK_SECONDS, bool(scope.hosts), log, approved=True)
    failure = f"ran for more than {CHECK_SECONDS} s" if ended.code is None else f"failed with exit code {ended.code}"
    text = f"The check `{command}` {'passed' if ended.code == 0 else failure}.\n{clip(ended.output, CHECK_OUTPUT)}"
    if ended.refused:
        text += f"\nIt could not reach {', '.join(ended.refused)}, which the goal's `network:` does not name."
    return {"passed": ended.code == 0, "text": text.strip(), "outside": ended.outside}


def _rule(core: Core, ctx: Context, goal: Goal, found: Findings) -> str:
    goals = core.part(GoalStore)
    # The budget may have been raised meanwhile.
    spent = goals.is_spent(goals.get(goal.conversation) or goal)
    name, fields = rule(goal, found.model_copy(update={"at": time.time(), "spent": spent}))
    goals.post(ctx.tx, goal, name, goal.move, **fields)
    return name
