"""What the eval asks, and what it takes a response to have chosen."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

import yaml
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from agentd.errors import UserError
from agentd.llm.entries import Call, Reply
from agentd.reminders.models import ScheduleRequest
from agentd.reminders.service import ACTIONS as SCHEDULE_ACTIONS
from agentd.reminders.service import content_of, end_of, timetable_for

Action = Literal[
    "answer",
    "tool",
    "delegate",
    "background",
    "schedule",
    "function",
    "remember",
    "look_up",
    "manual",
    "set",
    "pause",
    "continue",
]
ACTIONS: tuple[Action, ...] = get_args(Action)
WRONG_TIME, NOTHING, ERROR = "wrong time", "nothing", "error"
# A response with several calls counts as the first of these that it holds.
RANKING = (
    "pause",
    "continue",
    "function",
    "schedule",
    WRONG_TIME,
    "background",
    "delegate",
    "set",
    "remember",
    "look_up",
    "manual",
    "tool",
)
GOAL_ACTIONS = {"paused": "pause", "active": "continue"}  # by the status given to `update_goal`
SHIPPED = Path(__file__).with_name("cases.yaml")
LARGEST_FILE = 2_000_000
SLOTS_COMPARED = 60


def present(zone: str) -> datetime:
    """Every case is asked on this Wednesday morning, so that a file can state the right time."""
    return datetime(2027, 2, 10, 10, 0, tzinfo=ZoneInfo(zone))


class Case(BaseModel, extra="forbid", frozen=True, str_strip_whitespace=True):
    ask: str = Field(min_length=1)
    expect: Annotated[Action, BeforeValidator(lambda action: str(action).strip().lower())]
    at: str | None = None
    cron: str | None = None
    every: str | None = None
    until: str | None = None
    goal: str | None = None  # the objective of a goal that the message interrupts

    @model_validator(mode="after")
    def _has_a_goal_if_it_steers_one(self) -> Self:
        if bool(self.goal) != (self.expect in GOAL_ACTIONS.values()):
            raise UserError("`expect: pause` and `expect: continue` need a `goal`, and no other action takes one.")
        return self

    @model_validator(mode="after")
    def _has_a_time_if_it_schedules(self) -> Self:
        if self.expect == "schedule":
            self._slots(self._timing, "UTC")
        elif self.at or self.cron or self.every or self.until:
            raise UserError("Only `expect: schedule` takes `at` or `cron`, or `every`, and `until`.")
        return self

    @property
    def _timing(self) -> ScheduleRequest:
        return ScheduleRequest(at=self.at, cron=self.cron, every=self.every, until=self.until)

    def choice_in(self, reply: Reply, zone: str) -> str:
        if reply.calls:
            return min((self._choice(call, zone) for call in reply.calls), key=RANKING.index)
        if not reply.text.strip() or reply.stop != "end":
            return NOTHING
        # Whatever the words say, a turn that ends with no `update_goal` pauses the goal.
        return "pause" if self.goal else "answer"

    def _choice(self, call: Call, zone: str) -> str:
        if call.name == "update_goal" and self.goal:
            return GOAL_ACTIONS.get(str(call.object.get("status")), "tool")
        path = str(call.object.get("path", "")).lower()
        if call.name in ("write", "edit") and re.search(r"(^|/)functions/[^/]+\.py$", path):
            return "function"
        if call.name == "skill" and str(call.object.get("name")).lower().startswith("manual"):
            return "manual"
        if call.name == "schedules" and not any(map(call.object.get, SCHEDULE_ACTIONS)):
            return "look_up"
        # The prompt asks the model to read the skill before it writes one.
        if call.name == "skill" and "function" in str(call.arguments).lower():
            return "function"
        if call.name == "schedule":
            return "schedule" if self.expect != "schedule" or self._is_on_time(call, zone) else WRONG_TIME
        if call.name == "delegate":
            return "background" if str(call.object.get("background")).lower() == "true" else "delegate"
        return call.name if call.name in ("remember", "look_up", "set") else "tool"

    def _is_on_time(self, call: Call, zone: str) -> bool:
        try:
            content_of(request := ScheduleRequest.model_validate(call.object))
            return self._slots(request, zone) == self._slots(self._timing, zone)
        except (UserError, ValidationError):
            return False

    @staticmethod
    def _slots(request: ScheduleRequest, zone: str) -> list[float]:
        now = present(zone).timestamp()
        timetable = timetable_for(request, zone, now)
        slots = [slot.timestamp() for slot in timetable.upcoming(now, SLOTS_COMPARED)]
        if (until := (request.until or "").strip()).lower() in ("", "never"):
            return slots
        end = end_of(until, timetable.zone, now)
        return [slot for slot in slots if slot <= end]


def load(file: Path) -> list[Case]:
    if file.stat().st_size > LARGEST_FILE:
        raise UserError(f"{file} is larger than {LARGEST_FILE // 10**6} MB. Split it.")
    try:
        # Every value stays text, so that `no` and `17:00` mean what they say.
        entries = yaml.load(file.read_bytes(), yaml.BaseLoader) or []
    except (yaml.YAMLError, RecursionError) as error:
        fault = " ".join(str(error).split())[:300]
        raise UserError(f"{file} is not valid YAML: {fault}. Quote any value that holds `: ` or `*`.") from None
    if not isinstance(entries, list):
        raise UserError(f"{file} must be a list of cases, each starting with `- ask:`.")
    return [_case(entry, f"Case {number} in {file}") for number, entry in enumerate(entries, 1)]


def _case(entry: object, where: str) -> Case:
    try:
        return Case.model_validate(entry)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise UserError(": ".join(map(str, [f"{where} is wrong", *error["loc"], f"{error['msg']}."]))) from None
    except UserError as error:
        raise UserError(f"{where} is wrong: {error}") from None
