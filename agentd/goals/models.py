"""A goal, and every way in which it can change. Nothing here reads a clock or touches the outside."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from agentd.goals.budget import Budget

Status = Literal["active", "waiting", "paused", "blocked", "usage_limited", "budget_limited", "complete", "failed"]
WORKING: tuple[Status, ...] = ("active", "usage_limited")
RUNNING: tuple[Status, ...] = (*WORKING, "waiting")
ENDED: tuple[Status, ...] = ("blocked", "budget_limited", "complete", "failed")


def _to(status: Status, *sources: Status) -> dict[Status, Status]:
    return dict.fromkeys(sources, status)


def _stay(*statuses: Status) -> dict[Status, Status]:
    return {status: status for status in statuses}


# For each change, the status that it leads to from each status in which it counts.
TRANSITIONS: dict[str, dict[Status, Status]] = {
    # The owner
    "pause": _to("paused", *RUNNING),
    "resume": _to("active", "paused", "waiting", "blocked", "usage_limited", "budget_limited"),
    "edit": _to("active", *RUNNING, *ENDED) | _stay("paused"),
    "budget": _stay(*RUNNING, *ENDED, "paused") | _to("active", "budget_limited"),
    # A turn
    "begin": _to("active", *RUNNING),
    "note": _stay(*WORKING),
    "end": _to("active", *WORKING),
    # Its review
    "continue": _to("active", *RUNNING),
    "wait": _to("waiting", *WORKING),
    "block": _to("blocked", *RUNNING),
    "met": _to("complete", *WORKING),
    "impossible": _to("failed", *WORKING),
    # The meter
    "exhaust": _to("budget_limited", *WORKING),
    "hold": _to("usage_limited", "active"),
    "lift": _to("active", "usage_limited"),
}
LEAVE_WORK_ALONE = ("budget", "note", "hold", "lift")


class Requirement(BaseModel, frozen=True):
    text: str
    shown: bool
    evidence: str = ""


class Claim(BaseModel, frozen=True):
    """What the worker said with `update_goal`."""

    status: Literal["complete", "blocked", "waiting"]
    reason: str = ""
    until: float | None = None
    event: str | None = None
    listener: str | None = None  # the run that ends with the event


class Goal(BaseModel, frozen=True):
    id: str
    conversation: str
    route: str = ""
    created: float = 0

    objective: str
    dir: Path | None = None
    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    baseline: str | None = None  # names the record of the protected files
    network: tuple[str, ...] = ()
    budget: Budget
    exposed: bool = False

    status: Status = "active"
    reason: str = ""
    requirements: tuple[Requirement, ...] = ()
    missing: str = ""  # what the last review found
    summary: str = ""  # the worker's last words, which nobody has verified
    turns: int = 0
    seconds: float = 0  # while it was active, up to `changed`
    changed: float = 0

    move: int = 0  # work that was started for an earlier move no longer counts
    turn: str | None = None  # the run of the turn in progress
    claim: Claim | None = None
    news: str = ""  # for the next turn
    asked: str = ""  # the last question, while the owner has not written since
    wake_at: float | None = None
    wrap_up: int | None = None  # how many model calls it had made when its budget ran out
    marks: tuple[str, ...] = ()  # digests of the files, check output and evidence of recent turns
    stalls: int = 0  # each of these counts turns in a row
    obstacles: int = 0
    misjudged: int = 0
    check_ins: int = 0
    reported: float = 0  # its `seconds` when the owner last heard of its progress

    def active_seconds(self, now: float) -> float:
        return self.seconds + (max(now - self.changed, 0) if self.status == "active" else 0)


class Change(BaseModel, frozen=True):
    name: str  # a key of TRANSITIONS, or `set`, or `clear`
    goal: str
    at: float
    move: int | None = None  # it counts only if the goal is still at this move
    fields: dict[str, Any] = {}


def apply(goal: Goal | None, change: Change) -> Goal | None:
    """The goal after the change: the very same object if the change does not count."""
    if change.name == "set":
        is_free = not goal or goal.status in ENDED
        return Goal.model_validate({**change.fields, "created": change.at, "changed": change.at}) if is_free else goal
    if not goal or goal.id != change.goal or change.move not in (None, goal.move):
        return goal
    if change.name == "clear":
        return None
    if not (status := TRANSITIONS[change.name].get(goal.status)):
        return goal
    fields: dict[str, Any] = {"status": status, "seconds": goal.active_seconds(change.at), "changed": change.at}
    fields |= {"turns": goal.turns + (change.name == "begin"), "reason": goal.reason if status == goal.status else ""}
    if change.name not in LEAVE_WORK_ALONE or (goal.status in ENDED and status == "active"):
        fields |= {"move": goal.move + 1, "turn": None, "wake_at": None}
    return Goal.model_validate({**dict(goal), **fields, **change.fields})
