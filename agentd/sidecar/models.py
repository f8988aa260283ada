"""What is stored about functions, and the kinds of run that they cause."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat, JsonValue, ValidationError

from agentd.durable import Kind
from agentd.durable.events import BUILT_IN, RUN_FAILED
from agentd.durable.schedules import Timetable
from agentd.errors import UserError
from agentd.safety.addresses import Address
from agentd.safety.fetching import address_of
from agentd.storage.config import Duration, Zone, format_duration, parse_duration

Trigger = Literal["schedule", "event", "webhook", "function", "agent", "owner"]


def digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]


def is_outside(event: str, stored: Any) -> bool:
    """Whether an event may hold outside text. The error of a failed run may quote anything."""
    return event == RUN_FAILED or bool(isinstance(stored, dict) and stored.get("outside"))


def data_of(event: str, stored: Any) -> Any:
    """What a function sees of an event. A custom event is stored as `{"data", "outside"}`."""
    return stored if event in BUILT_IN else stored["data"]


def explain_invalid(errors: ValidationError, what: object) -> str:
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


def _check_url(url: str) -> str:
    if not re.fullmatch(r"\S{1,2000}", url) or not url.isprintable():
        raise ValueError("use an address of up to 2,000 characters with no spaces")
    try:
        address_of(url)
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None
    return url


def _check_host(host: str) -> str:
    if host.strip() == "*":
        raise ValueError("name each host, since no function gets the whole internet")
    try:
        return str(Address.parse(host))
    except UserError as error:
        raise ValueError(str(error).rstrip(".")) from None


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else () if value is None else value


EventName = Annotated[str, AfterValidator(_check_event)]
Url = Annotated[str, AfterValidator(_check_url)]
Host = Annotated[str, AfterValidator(_check_host)]
Timestamp = Annotated[FiniteFloat, Field(lt=1e11)]
Seconds = Annotated[Timestamp, BeforeValidator(lambda span: parse_duration(span) if isinstance(span, str) else span)]
NonBlank = Annotated[str, Field(pattern=r"\S")]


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
    reads: Annotated[tuple[Url, ...], BeforeValidator(_listed), Field(max_length=100)] = ()
    hosts: Annotated[tuple[Host, ...], BeforeValidator(_listed), Field(max_length=100)] = ()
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
        triggers = [f"cron {cron}" for cron in self.cron]
        if self.every:
            triggers.append(f"every {format_duration(self.every)}")
        triggers += [f"on {event}" for event in self.on]
        if self.webhook:
            triggers.append(f"POST /hooks/{self.name}")
        return triggers

    @property
    def schedules(self) -> list[str]:
        return [f"function {self.name} {number}" for number in range(len(self.cron) + bool(self.every))]

    @property
    def run_options(self) -> dict[str, Any]:
        """Queued runs share a key. Those that skip or cancel one another find each other in a group."""
        options = {"subject": self.name}
        if self.overlap:
            options["key" if self.overlap == "queue" else "group"] = f"function:{self.name}"
        return options

    def timetables(self, default_zone: str) -> dict[str, Timetable]:
        """By the name of their schedule."""
        zone = self.timezone or default_zone
        tables = [Timetable(cron=cron, zone=zone) for cron in self.cron]
        tables += [Timetable(every=self.every, zone=zone)] if self.every else []
        return dict(zip(self.schedules, tables, strict=True))


class Status(BaseModel, frozen=True):
    """What is known of a function apart from its code. It is kept when a new version goes live."""

    chat: str | None = None  # where it was written
    route: str | None = None
    paused: Literal["owner", "failing", "no"] | None = None  # None leaves it to the function's own option
    removed: bool = False
    orphaned: bool = False  # it came back after a removal, so the chat that saves it next takes it over
    removed_version: str | None = None  # only this version gets the name's grants back
    failures: int = 0  # in a row
    failing_since: float | None = None
    repairs: int = 0  # since it was last edited by anything but a repair

    def pauses(self, function: Function) -> bool:
        return function.paused if self.paused is None else self.paused != "no"


class Source(BaseModel, frozen=True):
    """The outcome of the last attempt to deploy a file."""

    version: str
    names: tuple[str, ...] = ()  # of its live functions, which may come from an earlier version
    error: str | None = None
    clashes: bool = False  # the error is a name that another file has
    outside: bool = False  # its names or its error may be untrusted text


class UntrustedSave(BaseModel, frozen=True):
    """Kept for the text of each file that an untrusted call saved, and for the owner's edits of it."""

    free: bool  # it was saved with no question
    hosts: tuple[str, ...] = ()  # that it spells out, as the file did before
    refused_hosts: tuple[str, ...] = ()  # the others that it spells out
    lines: tuple[str, ...] = ()  # digests of those that untrusted calls wrote


class Error(BaseModel, frozen=True):
    module: str = "builtins"
    type: str = "RuntimeError"
    message: str
    traceback: str = ""
    details: dict[str, int | str | bool] = {}
    blame: Literal["code", "network", "permission", "other"] = "code"  # only the first is a reason to repair
    step: str | None = None  # that raised it, and that a retry of the run may run again

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}\n{self.traceback}".strip()


class Failed(Exception):
    """To be raised in the function, now and on every replay."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Origin(BaseModel, frozen=True):
    trigger: Trigger
    on: str | None = None  # the event, as the function names it
    outside: bool = False  # the caller's input may be outside text


class FunctionInput(BaseModel, frozen=True):
    """In the shape that the engine gives to the runs of subscriptions and schedules."""

    input: Origin
    data: Any = None  # the caller's input, or the stored event
    due: float | None = None  # the slot of a schedule


class EventWait(BaseModel, frozen=True):
    """A call of `ctx.wait_for`."""

    step: str
    event: str
    fields: dict[str, Any] | None  # that the event's data must have
    until: float | None
    after: int | None = None  # the number of the last event that was looked at


class DelayedEvent(BaseModel, frozen=True):
    event: str
    data: Any


@dataclass(frozen=True)
class LlmInput:
    """Not a pydantic model, since those have a `schema` of their own."""

    function: str
    prompt: str
    schema: dict[str, Any] | None
    small: bool


class FailureInput(BaseModel, frozen=True):
    run: str
    error: Error


class RepairInput(FailureInput, frozen=True):
    function: Function
    outside: bool


class Trial(BaseModel, frozen=True):
    status: Literal["passed", "failed", "unknown"]
    text: str
    outside: bool


class ConsentInput(BaseModel, frozen=True):
    version: str


# `attempts` limits how often a child may be killed at the same step.
FUNCTION = Kind("function", FunctionInput, JsonValue, queue="sidecar", attempts=4, deepens=True)
DELAYED_EVENT = Kind("function-event", DelayedEvent, None, queue="gateway", quiet=True, is_date=True)
LLM = Kind("function-llm", LlmInput, JsonValue, quiet=True)
FAILURE = Kind("function-failure", FailureInput, None, quiet=True)
REPAIR = Kind("repair", RepairInput, str | None, attempts=5)
TRIAL = Kind("function-trial", FailureInput, Trial, queue="sidecar", attempts=2, quiet=True)
BROKEN_SAVE: Kind[str, None] = Kind("function-broken", str, None, quiet=True)  # its input is the file
CONSENT = Kind("function-consent", ConsentInput, None, quiet=True)
