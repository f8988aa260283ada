"""Answers each call on a function's `ctx` with one step, named by the child. The calls that may wait are here too."""

import json
from collections.abc import Callable, Collection
from functools import cache, partial
from itertools import count
from typing import Annotated, Any

from pydantic import Field, ValidationError, validate_call

from agentd.durable import Context, Kind, OutcomeUnknown, Suspended
from agentd.errors import UserError
from agentd.sidecar.child import Child, Fault, Message
from agentd.sidecar.effects import EFFECTS, Effects
from agentd.sidecar.journal import Journal
from agentd.sidecar.limits import Limits
from agentd.sidecar.models import (
    LLM,
    MCP_CALL,
    Error,
    EventName,
    Moment,
    Span,
    Words,
    channel,
    data_of,
    is_outside,
    wrong,
)

# Each may take a step of its own first. Then it returns the work of the step that holds its outcome.
WAITS = ("step", "sleep", "sleep_until", "wait_for", "invoke", "llm", "mcp")
MAX_BACKOFF = 300
Work = Callable[[], Any]


class Failed(Exception):
    """To be raised in the function, now and on every replay."""

    def __init__(self, error: Error) -> None:
        self.error = error


def backoff(attempt: int) -> float:
    return float(min(0.5 * 2 ** min(attempt - 1, 10), MAX_BACKOFF))


class Requests:
    def __init__(self, journal: Journal, limits: Limits, function: str, child: Child) -> None:
        self.journal = journal
        self.function = function
        self.child = child
        self.catalog, self.ctx, self.engine = limits.catalog, journal.ctx, limits.engine
        self.effects = Effects(journal, limits, function)
        self.name = ""  # of the step in hand

    def answer(self, request: Message) -> dict[str, Any]:
        """The outcome of the request's last attempt. Raises `Suspended` if it has to wait."""
        if request.op not in EFFECTS + WAITS or request.key.partition(" ")[0] != request.op:
            raise Fault("It sent a request that the sidecar does not know.")
        retries = request.arguments.get("retries", 0)
        retries = retries if isinstance(retries, int) else 0
        key = self.engine.redact(request.key)
        for attempt in count(1):
            self.journal.check_room()
            self.name = key if attempt == 1 else f"{key} (try {attempt})"
            try:
                outcome = self._attempt(request, is_effect=request.op == "step" and retries <= 0)
            except OutcomeUnknown:
                cut_off = f"A crash cut off `{key}`, so it may or may not have had its effect. It is not run again."
                return {"error": Error(module="agentd", type="OutcomeUnknown", message=cut_off, blame="other")}
            if "error" in outcome and attempt <= retries:
                self.journal.wait_until(outcome["at"] + backoff(attempt))
            elif "error" not in outcome or f"redo {self.name}" not in self.journal.notes:
                break
        return outcome

    def _attempt(self, request: Message, is_effect: bool) -> dict[str, Any]:
        if self.name in self.journal.done:
            return dict(self.journal.done[self.name])
        try:
            work = self._prepare(str(request.op), request.arguments)
        except (ValidationError, UserError) as error:
            return self.journal.step(self.name, partial(self._failure, request, error))

        def outcome() -> dict[str, Any]:
            try:
                return {"value": work()}
            except (ValidationError, UserError, Failed) as error:
                return self._failure(request, error)

        return self.journal.step(self.name, outcome, is_effect)

    def _prepare(self, op: str, arguments: dict[str, Any]) -> Any:
        if op in EFFECTS:
            return partial(_validated(getattr(Effects, op)), self.effects, **arguments)
        return _validated(getattr(Requests, op))(self, **arguments)

    def _failure(self, request: Message, cause: Exception) -> dict[str, Any]:
        if isinstance(cause, ValidationError):
            cause = UserError(wrong(cause, f"`{request.key}`"))
        error = cause.error if isinstance(cause, Failed) else Error(type="ValueError", message=str(cause))
        return {"error": error.model_copy(update={"step": self.name}), "at": self.ctx.clock()}

    def _first(self, work: Work) -> Any:
        return self.journal.step(f"{self.name} (start)", lambda: {"started": work()})["started"]

    def _call(self, *arguments: Any) -> Any:
        called = self.child.exchange({"call": arguments})
        if called.error:
            raise Failed(called.error)
        return called.value

    def step(self, retries: Annotated[int, Field(ge=0, le=1000, strict=True)]) -> Work:
        return self._call

    def sleep(self, seconds: Span) -> Work:
        return self.sleep_until(self._first(lambda: self.ctx.clock() + seconds))

    def sleep_until(self, when: Moment) -> Work:
        return lambda: self.journal.wait_until(when)

    def wait_for(
        self,
        event: EventName,
        taken: list[int],
        fields: dict[str, Any] | None,
        tested: bool,
        timeout: Span | None,
    ) -> Work:
        until = None if timeout is None else self._first(lambda: self.ctx.clock() + timeout)
        wait = {"event": event, "after": int(self.journal.notes["since"]), "fields": fields, "until": until}

        def work() -> Any:
            try:
                found = next_event(self.ctx, wait, set(taken), self._call if tested else None)
            except Suspended as suspended:
                [seen] = suspended.awaits.values()
                self.journal.note(awaiting=self.engine.encode(wait | {"after": seen, "step": self.name}))
                raise
            self.journal.meet(found and is_outside(event, found[1]))
            return found and (found[0], data_of(event, found[1]))

        return work

    def invoke(self, name: str, input: Any) -> Work:
        def start() -> str:
            other = self.catalog.find(name)
            if name == self.function and other.overlap:
                raise UserError(f"{name} cannot invoke itself, since it has overlap={other.overlap!r}.")
            return self.catalog.start(self.ctx.tx, other, "function", input, self.journal.outside, child=True)

        return self._joining(self._first(start), name)

    def llm(self, prompt: Words, schema: dict[str, Any] | None, small: bool) -> Work:
        return self._delegating(LLM, {"prompt": prompt, "schema": schema, "small": small}, "The model call")

    def mcp(self, server: str, tool: str, arguments: dict[str, Any]) -> Work:
        self.journal.meet(outside=True)
        return self._delegating(MCP_CALL, {"server": server, "tool": tool, "arguments": arguments}, "The MCP call")

    def _delegating(self, kind: Kind, input: dict[str, Any], what: str) -> Work:
        input = {"function": self.function, **input}
        id = self._first(lambda: self.ctx.tx.spawn(kind, input, child=True, subject=self.function))
        return self._joining(id, what)

    def _joining(self, id: str, what: str) -> Work:
        def work() -> Any:
            if (run := self.engine.get(id)) and not run.finished:
                raise Suspended(None, {f"run:{id}": 0})
            outside, refusal = self.engine.query("HMGET", f"run:{id}", "outside", "refusal")
            self.journal.meet(outside)
            if run and run.status == "completed":
                return run.result
            how = f"failed: {run.error}" if run and run.error else f"was cancelled. {refusal or ''}"
            raise Failed(Error(message=f"{what} {how}".strip(), blame="other"))

        return work


@cache
def _validated(method: Callable[..., Any]) -> Any:
    """Built on first use, so that only the sidecar pays for it."""
    return validate_call(method)


def next_event(
    ctx: Context, wait: dict[str, Any], taken: Collection[int] = (), test: Callable[[Any], Any] | None = None
) -> tuple[int, Any] | None:
    """The number and the stored form of the first event that fits, or None once the time is up."""
    event, seen, fields, until = wait["event"], wait["after"], wait["fields"] or {}, wait["until"]
    stream = f"event:{channel(event)}"
    for number, entry in ctx.engine.query("XRANGE", stream, f"{seen}-1", "+"):
        seen, stored = int(number.partition("-")[0]), json.loads(entry["data"])
        data = data_of(event, stored)
        fits = not fields or (isinstance(data, dict) and all(item in data.items() for item in fields.items()))
        if fits and seen not in taken and (not test or test(data)):
            return seen, stored
    if until is None or not ctx.has_passed(until):
        raise Suspended(until, {stream: seen})
    return None
