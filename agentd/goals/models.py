"""A goal, every way in which it can change, and its kinds of run. Nothing here reads a clock or does I/O."""

from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic import BaseModel

from agentd.durable import Kind
from agentd.goals.budget import Budget
from agentd.loop.scope import Outcome, Scope

Status = Literal["active", "waiting", "paused", "blocked", "usage_limited", "budget_limited", "complete", "failed"]
WORKING: tuple[Status, ...] = ("active", "usage_limited")
RUNNING: tuple[Status, ...] = (*WORKING, "waiting")
ENDED: tuple[Status, ...] = ("blocked", "budget_limited", "complete", "failed")


def _to(status: Status, *sources: Status) -> dict[Status, Status]:
    return dict.fromkeys(sources, status)


def _stay(*statuses: Status) -> dict[Status, Status]:
    return {status: status for status in statuses}


# For each change, the status that it leads to from each status in which it applies.
STOPPED: tuple[Status, ...] = ("paused", "blocked", "budget_limited")  # until the owner resumes it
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
    # The budget and the usage limits
    "exhaust": _to("budget_limited", *WORKING),
    "hold": _to("usage_limited", "active"),
    "lift": _to("active", "usage_limited"),
}
KEEPS_MOVE = ("budget", "note", "hold", "lift")  # changes that do not make the work in progress stale


class Requirement(BaseModel, frozen=True):
    text: str
    shown: bool
    evidence: str = ""

    @property
    def key(self) -> str:
        """The same for two wordings that differ only in case, spacing or a full stop."""
        return " ".join(self.text.casefold().split()).rstrip(".")


class Claim(BaseModel, frozen=True):
    """What the worker said with `update_goal`."""

    status: Literal["complete", "blocked", "waiting"]
    reason: str = ""
    until: float | None = None
    is_date: bool = False  # `until` was not given as a duration
    event: str | None = None
    listener: str | None = None  # the run that waits for the event


class Goal(BaseModel, frozen=True):
    id: str
    conversation: str
    route: str = ""
    created: float = 0

    objective: str
    messages: tuple[str, ...] = ()  # what the owner wrote while it ran, which may add to the objective
    dir: Path | None = None
    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    baseline: str | None = None  # names the record of the protected files
    commit: str | None = None  # where its folder's repository stood when it was set
    network: tuple[str, ...] = ()
    budget: Budget
    exposed: bool = False  # some of its text is untrusted: the objective, or what its turns and reviews found

    status: Status = "active"
    reason: str = ""
    requirements: tuple[Requirement, ...] = ()
    missing: str = ""  # what the last review found
    summary: str = ""  # the worker's last words, which nobody has verified
    turns: int = 0
    seconds: float = 0  # while it was active, up to `changed`
    changed: float = 0

    move: int = 0  # a version number: work that was started for an earlier one is stale
    turn: str | None = None  # the run of the turn in progress
    claim: Claim | None = None
    news: str = ""  # what the next turn is told first
    asked: str = ""  # the last question, while the owner has not written since
    wake_at: float | None = None
    wrap_up: int | None = None  # how many model calls it had made when its budget ran out
    marks: tuple[str, ...] = ()  # digests of the files, check output and evidence of recent turns
    stalls: int = 0  # this and the next three count turns in a row
    obstacles: int = 0
    misjudged: int = 0
    check_ins: int = 0
    reported: float = 0  # its `seconds` when the owner last heard of its progress

    def active_seconds(self, now: float) -> float:
        elapsed = now - self.changed
        if elapsed >= 0:
            return self.seconds + elapsed if self.status == "active" else self.seconds
        # The clock was set back. If it had jumped ahead while the goal was active, `seconds` includes that jump.
        # If `seconds` is too small to include it, the clock was ahead all along, and the count is right.
        corrected = self.seconds + elapsed
        return corrected if corrected >= 0 else self.seconds


class Change(BaseModel, frozen=True):
    name: str  # a key of TRANSITIONS, or `set`, or `clear`
    goal: str
    at: float
    move: int | None = None  # it applies only if the goal is still at this move
    fields: dict[str, Any] = {}


def apply(goal: Goal | None, change: Change) -> Goal | None:
    """The goal after the change: the very same object if the change does not apply."""
    if change.name == "set":
        is_free = not goal or goal.status in ENDED
        return Goal.model_validate({**change.fields, "created": change.at, "changed": change.at}) if is_free else goal
    if not goal or goal.id != change.goal or change.move not in (None, goal.move):
        return goal
    if change.name == "clear":
        return None
    status = TRANSITIONS[change.name].get(goal.status)
    if not status:
        return goal
    fields: dict[str, Any] = {"status": status, "seconds": goal.active_seconds(change.at), "changed": change.at}
    if status != goal.status:
        fields["reason"] = ""
    if change.name == "begin":
        fields["turns"] = goal.turns + 1
    if change.name not in KEEPS_MOVE or (goal.status in ENDED and status == "active"):
        fields |= {"move": goal.move + 1, "turn": None, "wake_at": None}
    return Goal.model_validate({**dict(goal), **fields, **change.fields})


class GoalView(TypedDict):
    """A goal as the HTTP API returns it."""

    id: str
    conversation: str
    objective: str
    status: Status
    reason: str
    dir: str | None
    checks: list[str]
    protect: list[str]
    network: list[str]
    budget: dict[str, float | bool | None]
    requirements: list[dict[str, str | bool]]
    missing: str
    summary: str
    turns: int
    created: float
    changed: float
    wake_at: float | None
    exposed: bool
    shown: int  # how many of the requirements
    dollars: float
    tokens: int
    seconds: float
    progress: str
    report: str


class Verdict(BaseModel, frozen=True):
    status: Literal["met", "not_met", "impossible"]
    reason: str
    requirements: tuple[Requirement, ...] = ()


class Findings(BaseModel):
    """What a review learns about a turn."""

    at: float = 0
    acted: bool = False  # the turn used a tool, other than to report or ask
    by_owner: bool = False
    files: str = ""  # a digest of the goal's folder
    jobs: bool = False  # a sub-agent or a command is still running
    checks: str = ""  # their output
    failed: bool = False  # a check, or the comparison of the protected files
    verdict: Verdict | None = None
    judge_error: str = ""  # why the judge gave no verdict
    over_budget: bool = False
    exposed: bool = False


class ReviewInput(BaseModel, frozen=True):
    goal: Goal
    findings: Findings


class JudgeInput(BaseModel, frozen=True):
    scope: Scope
    brief: str


class WaitInput(BaseModel, frozen=True):
    goal: Goal


class ListenInput(BaseModel, frozen=True):
    event: str
    until: float


STEER: Kind[str, None] = Kind("goal-steer", str, None, quiet=True)  # its input is the conversation
REVIEW = Kind("goal-review", ReviewInput, str, quiet=True)  # its result is the name of the change that it made
JUDGE = Kind("goal-judge", JudgeInput, Outcome, attempts=4, quiet=True)
WAIT: Kind[WaitInput, None] = Kind("goal-wait", WaitInput, None, quiet=True)
LISTEN = Kind("goal-listen", ListenInput, bool, quiet=True)  # its result is whether the event came in time
