"""What the owner and the worker are told about a goal."""

import time
from collections.abc import Sequence
from datetime import datetime

from agentd.goals.budget import format_amount
from agentd.goals.models import Goal, Requirement
from agentd.goals.store import GoalStore
from agentd.llm.entries import UserEntry
from agentd.loop.outputs import clip
from agentd.prompts import prompt
from agentd.storage.config import Settings
from agentd.storage.home import Home

HEADLINES = {"usage_limited": "held by a usage limit", "budget_limited": "stopped at its budget"}
NEXT_STEPS = {
    "paused": "Send /goal resume to go on.",
    "blocked": "/goal resume tries again, and /goal edit changes it.",
    "budget_limited": "To go on, raise it with /goal budget and a larger amount.",
}
OWNER_FIRST = (
    "The owner's message below comes before the goal. Answer it, and call `update_goal`: `paused` if they want the "
    "work to stop, else `active` or another status. Without that call, the goal is paused."
)


def checklist(requirements: Sequence[Requirement], evidence: bool = True) -> str:
    return "\n".join(
        f"- {'✓' if each.shown else '✗'} {each.text}" + (f": {each.evidence}" if evidence and each.evidence else "")
        for each in requirements
    )


class Wording:
    def __init__(self, home: Home, settings: Settings, store: GoalStore) -> None:
        self.home = home
        self.settings = settings
        self.store = store

    def terms(self, goal: Goal) -> list[str]:
        lines = [f"Folder: {goal.dir or self.home.workspace}", *(f"Check: `{check}`" for check in goal.checks)]
        if goal.protect:
            lines.append(f"Protected: {', '.join(f'`{pattern}`' for pattern in goal.protect)}")
        if goal.network:
            lines.append(f"Network: {'any public host' if '*' in goal.network else ', '.join(goal.network)}")
        return [f"- {line}" for line in lines]

    def progress(self, goal: Goal) -> str:
        spent, count = self.store.spent(goal), len(goal.requirements)
        used = {"dollars": spent.dollars, "tokens": spent.tokens, "seconds": goal.active_seconds(time.time())}
        turns = "1 turn" if goal.turns == 1 else f"{goal.turns} turns"
        cost = ", ".join([*(format_amount(unit, amount) for unit, amount in used.items()), turns])
        score = f"Requirements: {sum(each.shown for each in goal.requirements)} of {count} shown. " if count else ""
        return f"{score}Used: {cost}."

    def report(self, goal: Goal) -> str:
        """For the owner. The worker's summary is included only once the judge has verified it."""
        waking = goal.wake_at and datetime.fromtimestamp(goal.wake_at, self.settings.zone)
        parts = [
            f"Goal {HEADLINES.get(goal.status, goal.status)}: {clip(goal.objective, 1000)}",
            goal.summary if goal.status == "complete" else "",
            goal.reason,
            f"It goes on by {waking:%a %Y-%m-%d %H:%M} at the latest." if waking else "",
            checklist(goal.requirements),
            f"Still missing: {clip(goal.missing, 1000)}" if goal.missing else "",
            f"{self.progress(goal)} Budget: {goal.budget}.",
            NEXT_STEPS.get(goal.status, ""),
        ]
        return "\n\n".join(filter(None, parts))

    def briefing(self, goal: Goal) -> str:
        """For the worker, once."""
        return prompt("goal", objective=goal.objective, terms="\n".join(self.terms(goal)))

    def interruption(self, goal: Goal) -> str:
        """For the worker, before a message from the owner."""
        return f"{self.state(goal)}\n\n<notes>{OWNER_FIRST} {goal.news}</notes>"

    def state(self, goal: Goal) -> str:
        """For the worker, at the start of each turn."""
        unshown = [each for each in goal.requirements if not each.shown]
        missing = goal.missing
        if goal.exposed and missing:  # it may quote what a check downloaded
            missing = UserEntry(text=missing, origin="outside").shown
        missing = "\n".join(filter(None, [missing, checklist(unshown)])) or "Nothing has been verified yet."
        budget = goal.budget.left(self.store.spent(goal), goal.active_seconds(time.time()))
        return f"Budget left: {budget}\n\nStill missing:\n{missing}"
