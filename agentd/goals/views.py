"""Goals as the owner sees them: their runs, their limits, and the actions that would be accepted."""

import time
from functools import partial

from agentd.durable import Run
from agentd.goals.models import REVIEW, TRANSITIONS, Goal
from agentd.goals.service import GoalService
from agentd.loop.models import TURN
from agentd.loop.run_views import scope_of_turn
from agentd.loop.views import Action, RunView, refused


def views(goals: GoalService) -> list[RunView]:
    about, retry = partial(_about, goals), partial(_retry, goals)
    return [
        RunView(TURN, "Goal turn", about=about, retry=retry, matches=lambda run: bool(_goal_id(goals, run))),
        RunView(REVIEW, "Goal review", listed=False, about=about, retry=retry),
    ]


def actions(goals: GoalService, goal: Goal) -> list[str]:
    """Those of `pause` and `resume` that apply now."""
    allowed = [action for action in ("pause", "resume") if goal.status in TRANSITIONS[action]]
    return [action for action in allowed if action != "resume" or not goals.store.is_spent(goal)]


def limits(goals: GoalService, goal: Goal) -> list[tuple[str, float, float]]:
    """The unit, the amount used and the limit, for each limit that can end the goal."""
    spent = goals.store.spent(goal)
    meters = goal.budget.meters(spent, goal.active_seconds(time.time()))
    is_free = spent.tokens and not spent.dollars
    return [meter for meter in meters if not (is_free and meter[0] == "dollars")]


def _goal_id(goals: GoalService, run: Run) -> str | None:
    """Of the goal that the run works for. A turn that answers the owner is the owner's, even during a goal."""
    if run.kind == REVIEW.name:
        return run.subject
    if scope := scope_of_turn(goals.store.engine, run):
        return None if scope.sender == "owner" else scope.goal
    tag = TURN.input_of(run).tag
    return str(tag[0]) if tag else None


def _goal(goals: GoalService, run: Run) -> Goal | None:
    goal = goals.store.get(str(run.conversation))
    return goal if goal and goal.id == _goal_id(goals, run) else None


def _about(goals: GoalService, run: Run) -> str:
    goal = _goal(goals, run)
    return goal.objective if goal else run.result or ""


def _retry(goals: GoalService, run: Run) -> Action:
    """A goal ignores a run from before its last change, so it is the goal that has to go on."""
    if not (goal := _goal(goals, run)):
        return refused("Its goal has been cleared or replaced.")
    if goal.status not in ("blocked", "paused"):
        return refused(f"Its goal has gone on, and is now {goal.status.replace('_', ' ')}.")
    if goals.store.is_spent(goal):
        return refused("Its goal's budget is used up. Give a larger one with /goal budget.")
    return Action(
        "Resume the goal", "The goal goes on with a new turn.", partial(goals.do, goal.conversation, "resume")
    )
