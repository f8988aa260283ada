"""What is stored about functions, and the kinds of run that they cause."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, ValidationError

from agentd.durable import Kind
from agentd.durable.schedules import Timetable
from agentd.storage.config import Duration, Zone, parse_duration

# `attempts` bounds how often a child may be killed at the same step.
FUNCTION = Kind("function", queue="sidecar", attempts=4, deepens=True)
LATER = Kind("function-event", queue="gateway", quiet=True)
LLM = Kind("function-llm", quiet=True)
FAILURE = Kind("function-failure", quiet=True)
REPAIR = Kind("repair", attempts=5)
CONSENT = Kind("function-consent", quiet=True)
MCP_CALL = Kind("mcp-call", quiet=True)

BUILT_IN = {"message.received", "reply.sent", "run.completed", "run.failed"}
BUILT_IN |= {"goal.ended", "function.deployed", "memory.distilled"}

Trigger = Literal["schedule", "event", "webhook", "function", "agent", "owner"]


def channel(event: str) -> str:
    """An event's name in the engine. Functions have names of their own there, so none can forge the daemon's."""
    return event if event in BUILT_IN else f"function:{event}"


def is_outside(event: str, stored: Any) -> bool:
    """The error of a run may quote anything."""
    return event == "run.failed" or bool(isinstance(stored, dict) and stored.get("outside"))


def data_of(event: str, stored: Any) -> Any:
    return stored if event in BUILT_IN else stored["data"]


def wrong(errors: ValidationError, what: object) -> str:
    first = errors.errors()[0]
    return f"Wrong `{first['loc'][0]}` for {what}: {first['msg'].removeprefix('Value error, ')}."


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,99}", name):
        raise ValueError("use up to 100 ASCII letters, digits and underscores")
    return name


def _check_event(name: str) -> str:
    if not re.fullmatch(r"\S{1,200}", name):
        raise ValueError("use up to 200 characters and no spaces")
    if name.lower() in BUILT_IN - {name}:
        raise ValueError(f"the built-in event is spelled {name.lower()}")
    return name


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else () if value is None else value


EventName = Annotated[str, AfterValidator(_check_event)]
Moment = Annotated[FiniteFloat, Field(lt=1e11)]
Span = Annotated[Moment, BeforeValidator(lambda span: parse_duration(span) if isinstance(span, str) else span)]
Words = Annotated[str, Field(pattern=r"\S")]


class Function(BaseModel, frozen=True):
    """A live function: its options, and the version of its file that they came from."""

    name: Annotated[str, AfterValidator(_check_name)]
    file: str
    version: str
    about: str = ""
    cron: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=20)] = ()
    every: Duration | None = None
    on: Annotated[tuple[EventName, ...], BeforeValidator(_listed), Field(max_length=50)] = ()
    webhook: bool = False
    timezone: Zone | None = None
    timeout: Duration | None = None
    overlap: Literal["skip", "queue", "cancel"] | None = None
    retries: int = Field(0, ge=0, le=100)
    paused: bool = False  # until the owner resumes it

    @property
    def path(self) -> str:
        return f"functions/{self.file}"

    @property
    def triggers(self) -> list[str]:
        triggers = [f"cron {cron}" for cron in self.cron] + [f"every {_span(self.every or 0)}"] * bool(self.every)
        return triggers + [f"on {event}" for event in self.on] + [f"POST /hooks/{self.name}"] * self.webhook

    @property
    def schedules(self) -> list[str]:
        return [f"function {self.name} {number}" for number in range(len(self.cron) + bool(self.every))]

    @property
    def run_options(self) -> dict[str, Any]:
        """Queued runs share a key. Those that skip or cancel one another find each other in a group."""
        line = f"function:{self.name}"
        return {"subject": self.name} | ({"key" if self.overlap == "queue" else "group": line} if self.overlap else {})

    def timetables(self, default_zone: str) -> dict[str, Timetable]:
        """By the name of their schedule."""
        zone = self.timezone or default_zone
        tables = [Timetable(cron=cron, zone=zone) for cron in self.cron]
        tables += [Timetable(every=self.every, zone=zone)] if self.every else []
        return dict(zip(self.schedules, tables, strict=True))


class Standing(BaseModel, frozen=True):
    """What outlasts a function's versions."""

    chat: str | None = None  # where it was written
    route: str | None = None
    paused: Literal["owner", "failing", "no"] | None = None  # None leaves it to the function's own option
    removed: bool = False
    failures: int = 0  # in a row
    failing_since: float | None = None
    repairs: int = 0  # since anything but a repair changed it

    def pauses(self, function: Function) -> bool:
        return function.paused if self.paused is None else self.paused != "no"


class Source(BaseModel, frozen=True):
    """The last look at a file."""

    version: str
    names: tuple[str, ...] = ()  # of its live functions, which may come from an earlier version
    error: str | None = None
    clashes: bool = False  # the error is a name that another file has


class Error(BaseModel, frozen=True):
    module: str = "builtins"
    type: str = "RuntimeError"
    message: str
    traceback: str = ""
    details: dict[str, int | str | bool] = {}
    blame: Literal["code", "network", "other"] = "code"  # only the first is a reason to repair
    step: str | None = None  # that raised it, and that a retry of the run may run again

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}\n{self.traceback}".strip()


def _span(seconds: float) -> str:
    units = ("d", 86400), ("h", 3600), ("m", 60)
    return next((f"{seconds / size:g}{unit}" for unit, size in units if seconds % size == 0), f"{seconds:g}s")
