"""The judge: a fresh context with tools that only read, which ends by calling `verdict`."""

from functools import partial
from pathlib import Path
from typing import Literal

from agentd.durable import Context
from agentd.errors import UserError
from agentd.goals.decisions import merged
from agentd.goals.models import JUDGE, Findings, Goal, JudgeInput, Requirement, Verdict
from agentd.goals.store import GoalStore
from agentd.goals.wording import checklist
from agentd.llm.entries import UserEntry
from agentd.loop.agent import Agent
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.prompts import prompt

JUDGE_TOOLS = ("read", "grep", "find", "verdict")
MAX_JUDGE_RUNS = 2
MAX_REQUIREMENTS = 100


def ask_judge(ctx: Context, goal: Goal, scope: Scope, workspace: Path, found: Findings, changes: str) -> None:
    """Add to `found` the verdict, or why there is none."""
    brief = prompt(
        "goal-review",
        objective=goal.objective,
        messages=_messages(goal),
        folder=goal.dir or workspace,
        checks=found.checks or "The owner gave no checks.",
        requirements=checklist(goal.requirements, evidence=False) or "None yet.",
        changes=UserEntry(text=changes, origin="outside").shown if changes else "Git has no record of them.",
        summary=goal.summary or "(nothing)",
    )
    input = JudgeInput(scope=scope.but(exposed=scope.exposed or found.exposed or bool(changes)), brief=brief)
    for _ in range(MAX_JUDGE_RUNS):
        run = ctx.join(ctx.spawn(JUDGE, input, child=True, conversation=goal.conversation, subject=goal.id))
        if not run or run.status != "completed":
            found.judge_error = (run and run.error) or "It was stopped."
            continue
        outcome = JUDGE.result_of(run)
        found.exposed |= outcome.exposed
        if outcome.final:
            found.verdict, found.judge_error = Verdict.model_validate(outcome.final), ""
            return
        found.judge_error = "It gave no verdict."


def _messages(goal: Goal) -> str:
    listed = "\n".join(f"<message>\n{text}\n</message>" for text in goal.messages)
    return prompt("goal-messages", messages=listed) if listed else "The owner has added nothing to it."


def judge(agent: Agent, ctx: Context, input: JudgeInput) -> Outcome:
    return agent.task(ctx, input.scope, input.brief)


class GiveVerdict(Arguments):
    """End your review. List every requirement, with the evidence that you saw or with what is missing."""

    status: Literal["met", "not_met", "impossible"]
    reason: str
    requirements: list[Requirement] = []  # noqa: RUF012


def verdict_tool(store: GoalStore) -> Tool[GiveVerdict]:
    return Tool("verdict", GiveVerdict, partial(_verdict, store), "read", offered=lambda scope: False)


def _verdict(store: GoalStore, context: ToolContext, given: GiveVerdict) -> Output:
    goal = store.get(context.scope.chat)
    known = goal.requirements if goal else ()
    everything = merged(known, given.requirements)
    if len(everything) > MAX_REQUIREMENTS:
        raise UserError(f"List at most {MAX_REQUIREMENTS} requirements, and keep the wording of the earlier ones.")
    shown = {each.key for each in given.requirements if each.shown and each.evidence.strip()}
    unshown = [each.text for each in everything if each.key not in shown]
    if given.status == "met" and unshown:
        raise UserError(f"`met` needs each of these listed, in these words, as shown with evidence: {unshown}")
    verdict = Verdict(status=given.status, reason=clip(given.reason, 4000), requirements=tuple(given.requirements))
    return Output("Recorded.", final=verdict.model_dump())
