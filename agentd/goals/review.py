"""The end of each turn: the owner's checks, then a judge. Neither holds up the conversation."""

import time
from functools import partial
from typing import Any, Literal

from agentd.app import App
from agentd.durable import Context, Kind, new_id
from agentd.errors import Problem
from agentd.goals import wording
from agentd.goals.files import Files, originals
from agentd.goals.rulings import Findings, Verdict, is_deferred, key, merged, rule
from agentd.goals.state import Goal, Requirement
from agentd.goals.steering import jobs_of
from agentd.goals.store import Goals
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.tools import Arguments, Output, Tool, Use
from agentd.prompts import prompt
from agentd.safety.access import Need
from agentd.tools.shell import run_command

JUDGE = Kind("goal-judge", attempts=4, quiet=True)
JUDGE_TOOLS = ("read", "grep", "find", "verdict")
JUDGE_TRIES = 2
CHECK_SECONDS = 1800
CHECK_OUTPUT = 6000  # characters of each
MOST_REQUIREMENTS = 100


class GiveVerdict(Arguments):
    """End your review. List every requirement, with the evidence that you saw or with what is missing."""

    status: Literal["met", "not_met", "impossible"]
    reason: str
    requirements: list[Requirement] = []  # noqa: RUF012


def verdict_tool(app: App) -> Tool[GiveVerdict]:
    return Tool("verdict", GiveVerdict, partial(_verdict, app), "read", offered=lambda scope: False)


def _verdict(app: App, use: Use, given: GiveVerdict) -> Output:
    goal = app.part(Goals).get(use.scope.chat)
    known = goal.requirements if goal else ()
    if len(everything := merged(known, given.requirements)) > MOST_REQUIREMENTS:
        raise Problem(f"List at most {MOST_REQUIREMENTS} requirements, and keep the wording of the earlier ones.")
    shown = {key(each) for each in given.requirements if each.shown and each.evidence.strip()}
    if given.status == "met" and (unshown := [each.text for each in everything if key(each) not in shown]):
        raise Problem(f"`met` needs each of these listed, in these words, as shown with evidence: {unshown}")
    verdict = Verdict(status=given.status, reason=clip(given.reason, 4000), requirements=tuple(given.requirements))
    return Output("Recorded.", final=verdict.model_dump())


def scope_of(goal: Goal, base: Scope) -> Scope:
    """With what the owner gave to the goal."""
    return base.but(goal=goal.id, folder=goal.dir, hosts=goal.network, own_budget=goal.budget.is_own)


def review(app: App, ctx: Context) -> str:
    goal = Goal.model_validate(ctx.input["goal"])
    base = Scope(chat=goal.conversation, conversation=goal.conversation, route=goal.route, exposed=goal.exposed)
    scope = scope_of(goal, base.but(role="judge", private=False, tools=JUDGE_TOOLS))
    found = Findings.model_validate(ctx.input["findings"] | ctx.step("look", _look, app, goal))
    if not is_deferred(goal, found):
        _check(app, ctx, goal, scope, found)
        if not found.failed:
            _ask_judge(app, ctx, goal, scope, found)
    return str(ctx.step("rule", _rule, app, ctx, goal, found))


def _look(app: App, goal: Goal) -> dict[str, Any]:
    return {"files": Files(app, goal).mark(), "jobs": bool(jobs_of(app, goal))}


def _check(app: App, ctx: Context, goal: Goal, scope: Scope, found: Findings) -> None:
    if goal.checks and (needs := ctx.step("needs", _needs, app, goal, scope)):
        app.policy.ask(ctx, scope, [Need.model_validate(need) for need in needs])
    before = ctx.step("protect", _violations, app, goal, True)
    ran = [ctx.step("check", _run, app, ctx, scope, command) for command in goal.checks]
    # A check runs the worker's code, which could change them too. What it adds shows at the next review.
    tampering = before or ctx.step("protect", _violations, app, goal, False)
    found.failed = bool(tampering) or not all(each["passed"] for each in ran)
    found.checks = "\n\n".join(filter(None, [tampering, *(each["text"] for each in ran)]))
    found.exposed = any(each["outside"] for each in ran)


def _needs(app: App, goal: Goal, scope: Scope) -> list[Need]:
    """None where the sandbox works."""
    return app.policy.unmet(scope, app.sandbox.needs(scope, "the goal's checks", "\n".join(goal.checks)))


def _violations(app: App, goal: Goal, additions: bool) -> str:
    lines = [f"- {what}: {name}" for what, name in Files(app, goal).violations() if additions or what != "added"]
    if not lines:
        return ""
    fix = f"Remove the added ones and restore the others. Copies of the originals are in {originals(app, goal)}"
    return f"Protected files differ from when the goal was set.\n{clip(chr(10).join(lines), 3000)}\n{fix}"


def _run(app: App, ctx: Context, scope: Scope, command: str) -> dict[str, Any]:
    log = app.home.outputs / f"check-{new_id()}.txt"
    ended = run_command(app, ctx, scope, command, CHECK_SECONDS, bool(scope.hosts), log, approved=True)
    failure = f"ran for more than {CHECK_SECONDS} s" if ended.code is None else f"failed with exit code {ended.code}"
    text = f"The check `{command}` {'passed' if ended.code == 0 else failure}.\n{clip(ended.output, CHECK_OUTPUT)}"
    if ended.refused:
        text += f"\nIt could not reach {', '.join(ended.refused)}, which the goal's `network:` does not name."
    return {"passed": ended.code == 0, "text": text.strip(), "outside": ended.outside}


def _ask_judge(app: App, ctx: Context, goal: Goal, scope: Scope, found: Findings) -> None:
    brief = prompt(
        "goal-review",
        objective=goal.objective,
        folder=goal.dir or app.home.workspace,
        checks=found.checks or "The owner gave no checks.",
        requirements=wording.listed(goal.requirements, evidence=False) or "None yet.",
        summary=goal.summary or "(nothing)",
    )
    input = {"scope": scope.but(exposed=scope.exposed or found.exposed), "brief": brief}
    for _ in range(JUDGE_TRIES):
        run = ctx.join(ctx.spawn(JUDGE, input, child=True, conversation=goal.conversation, subject=goal.id))
        if not run or run.status != "completed":
            found.trouble = (run and run.error) or "It was stopped."
            continue
        outcome = Outcome.model_validate(run.result)
        found.exposed |= outcome.exposed
        if outcome.final:
            found.verdict, found.trouble = Verdict.model_validate(outcome.final), ""
            return
        found.trouble = "It gave no verdict."


def judge(app: App, ctx: Context) -> Outcome:
    return app.agent.task(ctx, Scope.model_validate(ctx.input["scope"]), ctx.input["brief"])


def _rule(app: App, ctx: Context, goal: Goal, found: Findings) -> str:
    goals = app.part(Goals)
    # The budget may have been raised meanwhile.
    spent = goals.is_spent(goals.get(goal.conversation) or goal)
    name, fields = rule(goal, found.model_copy(update={"at": time.time(), "spent": spent}))
    goals.post(ctx.tx, goal, name, goal.move, **fields)
    return name
