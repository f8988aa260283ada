"""What the owner and the worker are told about a goal."""

import time
from collections.abc import Sequence
from datetime import datetime

from agentd.goals.budget import shown
from agentd.goals.models import RUNNING, Goal, Requirement
from agentd.goals.store import GoalStore
from agentd.llm.entries import UserEntry
from agentd.loop.core import Core
from agentd.loop.outputs import clip
from agentd.prompts import prompt

HEADLINES = {"usage_limited": "held by a usage limit", "budget_limited": "stopped at its budget"}
NEXT_STEPS = {
    "paused": "/goal resume goes on.",
    "blocked": "/goal resume tries again, and /goal edit changes it.",
    "budget_limited": "To go on, raise it with /goal budget and a larger amount.",
}


def listed(requirements: Sequence[Requirement], evidence: bool = True) -> str:
    return "\n".join(
        f"- {'✓' if each.shown else '✗'} {each.text}" + (f": {each.evidence}" if evidence and each.evidence else "")
        for each in requirements
    )


def terms(core: Core, goal: Goal) -> list[str]:
    lines = [f"Folder: {goal.dir or core.home.workspace}", *(f"Check: `{check}`" for check in goal.checks)]
    if goal.protect:
        lines.append(f"Protected: {', '.join(f'`{pattern}`' for pattern in goal.protect)}")
    if goal.network:
        lines.append(f"Network: {'any public host' if '*' in goal.network else ', '.join(goal.network)}")
    return [f"- {line}" for line in lines]


def progress(core: Core, goal: Goal) -> str:
    used, count = core.part(GoalStore).used(goal), len(goal.requirements)
    cost = ", ".join([*map(shown, used, used.values()), f"{goal.turns} turn{'s' * (goal.turns != 1)}"])
    score = f"Requirements: {sum(each.shown for each in goal.requirements)} of {count} shown. " if count else ""
    return f"{score}Used: {cost}."


def report(core: Core, goal: Goal) -> str:
    """Where it stands. The worker's own words are part of it only once the judge has agreed."""
    waking = goal.wake_at and datetime.fromtimestamp(goal.wake_at, core.settings.zone)
    parts = [
        f"Goal {HEADLINES.get(goal.status, goal.status)}: {clip(goal.objective, 1000)}",
        goal.summary if goal.status == "complete" else "",
        goal.reason,
        f"It goes on by {waking:%a %Y-%m-%d %H:%M} at the latest." if waking else "",
        listed(goal.requirements),
        f"Still missing: {clip(goal.missing, 1000)}" if goal.missing else "",
        f"{progress(core, goal)} Budget: {goal.budget}.",
        NEXT_STEPS.get(goal.status, ""),
    ]
    return "\n\n".join(filter(None, parts))


def briefing(core: Core, goal: Goal, whole: bool = True) -> str:
    """For the worker. The short form is in the system prompt, where every changed line costs a note."""
    if goal.status not in RUNNING:
        return ""
    unshown = [each for each in goal.requirements if not each.shown]
    missing = goal.missing if whole else clip(" ".join(goal.missing.split()), 400)
    if goal.exposed and missing:  # it may quote what a check downloaded
        missing = UserEntry(text=missing, origin="outside").shown
    missing = "\n".join(filter(None, [missing, listed(unshown, whole)])) or "Nothing has been verified yet."
    if goal.exposed and not whole:  # the system prompt counts as the owner's words
        missing = "See the latest message about the goal."
    return prompt(
        "goal",
        objective=goal.objective,
        terms="\n".join(terms(core, goal)),
        budget=goal.budget.left(core.part(GoalStore).spent(goal), goal.active_seconds(time.time())),
        missing=missing,
    )
