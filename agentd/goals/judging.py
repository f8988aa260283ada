"""The judge: a fresh context with tools that only read, which ends by calling `verdict`."""

from functools import partial
from typing import Literal

from agentd.durable import Context, Kind
from agentd.errors import UserError
from agentd.goals import wording
from agentd.goals.decisions import Findings, Verdict, key, merged
from agentd.goals.models import Goal, Requirement
from agentd.goals.store import GoalStore
from agentd.loop.core import Core
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.prompts import prompt

JUDGE = Kind("goal-judge", attempts=4, quiet=True)
JUDGE_TOOLS = ("read", "grep", "find", "verdict")
JUDGE_TRIES = 2
MAX_REQUIREMENTS = 100


def ask_judge(core: Core, ctx: Context, goal: Goal, scope: Scope, found: Findings) -> None:
    brief = prompt(
        "goal-review",
        objective=goal.objective,
        folder=goal.dir or core.home.workspace,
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


def judge(core: Core, ctx: Context) -> Outcome:
    return core.agent.task(ctx, Scope.model_validate(ctx.input["scope"]), ctx.input["brief"])


class GiveVerdict(Arguments):
    """End your review. List every requirement, with the evidence that you saw or with what is missing."""

    status: Literal["met", "not_met", "impossible"]
    reason: str
    requirements: list[Requirement] = []  # noqa: RUF012


def verdict_tool(core: Core) -> Tool[GiveVerdict]:
    return Tool("verdict", GiveVerdict, partial(_verdict, core), "read", offered=lambda scope: False)


def _verdict(core: Core, context: ToolContext, given: GiveVerdict) -> Output:
    goal = core.part(GoalStore).get(context.scope.chat)
    known = goal.requirements if goal else ()
    if len(everything := merged(known, given.requirements)) > MAX_REQUIREMENTS:
        raise UserError(f"List at most {MAX_REQUIREMENTS} requirements, and keep the wording of the earlier ones.")
    shown = {key(each) for each in given.requirements if each.shown and each.evidence.strip()}
    if given.status == "met" and (unshown := [each.text for each in everything if key(each) not in shown]):
        raise UserError(f"`met` needs each of these listed, in these words, as shown with evidence: {unshown}")
    verdict = Verdict(status=given.status, reason=clip(given.reason, 4000), requirements=tuple(given.requirements))
    return Output("Recorded.", final=verdict.model_dump())
