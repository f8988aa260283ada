"""Answers each call on a function's `ctx` with one step, named by the child. The calls that may wait are here too."""

from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from itertools import count
from typing import Annotated, Any

from pydantic import Field, ValidationError, validate_call

from agentd.durable import Kind, OutcomeUnknown
from agentd.durable.events import MAIL_RECEIVED, engine_name
from agentd.durable.signals import backoff
from agentd.errors import UserError
from agentd.sidecar.child import Child, ChildMessage, Fault
from agentd.sidecar.effects import EFFECTS, Effects
from agentd.sidecar.fetch import Fetcher
from agentd.sidecar.journal import Journal
from agentd.sidecar.limits import FREE_MODEL_CALLS, Limits
from agentd.sidecar.models import (
    LLM,
    Error,
    EventName,
    EventWait,
    Failed,
    LlmInput,
    NonBlank,
    Seconds,
    Timestamp,
    data_of,
    explain_invalid,
    is_outside,
)

# The calls that may wait. Each method may first take a step of its own, and returns the work of the call's main step.
WAITS = ("step", "sleep", "sleep_until", "wait_for", "invoke", "llm", "fetch")
# All that a free function may call. What is added to `ctx` later is closed to it until it is listed here.
FREE_CALLS = {"now", "notify", "recall", "keep", "forget", "keys", "step", "sleep", "sleep_until", "llm", "fetch"}
FREE_CALLS |= {"calendar"}  # it reads only from the owner's own servers
MAX_FREE_PROMPT_LENGTH = 40_000
Work = Callable[[], Any]


class Requests:
    def __init__(
        self, journal: Journal, limits: Limits, fetcher: Fetcher, child: Child, calls: Mapping[str, Kind]
    ) -> None:
        self.journal = journal
        self.limits = limits
        self.fetcher = fetcher
        self.function = fetcher.function.name
        self.child = child
        self.calls = calls
        self.catalog, self.ctx, self.engine = limits.catalog, journal.ctx, limits.engine
        self.effects = Effects(journal, limits, fetcher.links, self.function)
        self.name = ""  # of the current step

    def answer(self, request: ChildMessage) -> dict[str, Any]:
        """The outcome of the request's last attempt. Raises `Suspended` if it has to wait."""
        if request.op not in (*EFFECTS, *WAITS, *self.calls) or request.key.partition(" ")[0] != request.op:
            raise Fault("It sent a request that the sidecar does not know.")
        retries = request.arguments.get("retries", 0)
        retries = retries if isinstance(retries, int) else 0
        key = self.engine.redact(request.key)
        for attempt in count(1):
            self.journal.check_limits()
            self.name = key if attempt == 1 else f"{key} (try {attempt})"
            try:
                outcome = self._attempt(request, is_effect=request.op == "step" and retries <= 0)
            except OutcomeUnknown as cut:
                cut_off = f"{cut.cause} cut off `{key}`, so it may or may not have had its effect. It is not run again."
                return {"error": Error(module="agentd", type="OutcomeUnknown", message=cut_off, blame="other")}
            if "error" in outcome and attempt <= retries:
                self.ctx.suspend_until(outcome["at"] + backoff(attempt))
            elif "error" not in outcome or f"redo {self.name}" not in self.journal.metadata:
                break
        return outcome

    def _attempt(self, request: ChildMessage, is_effect: bool) -> dict[str, Any]:
        if self.name in self.journal.done:
            return dict(self.journal.done[self.name])
        try:
            work = self._prepare(str(request.op), request.arguments)
        except (ValidationError, UserError, Failed) as error:
            return self.journal.step(self.name, partial(self._failure, request, error))

        def outcome() -> dict[str, Any]:
            try:
                return {"value": work()}
            except (ValidationError, UserError, Failed) as error:
                return self._failure(request, error)

        return self.journal.step(self.name, outcome, is_effect)

    def _prepare(self, op: str, arguments: dict[str, Any]) -> Any:
        if self.fetcher.is_free and op not in FREE_CALLS:
            raise UserError(f"ctx.{op} is closed to a function that was saved without the owner's approval.")
        if op in EFFECTS:
            return partial(_validated(getattr(Effects, op)), self.effects, **arguments)
        if op in WAITS:
            return _validated(getattr(Requests, op))(self, **arguments)
        return self._offered_call(op, arguments)

    def _failure(self, request: ChildMessage, cause: Exception) -> dict[str, Any]:
        if isinstance(cause, ValidationError):
            cause = UserError(explain_invalid(cause, f"`{request.key}`"))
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

    def sleep(self, seconds: Seconds) -> Work:
        until = self._first(lambda: self.ctx.clock() + seconds)
        return lambda: self.ctx.suspend_until(until)

    def sleep_until(self, when: Timestamp) -> Work:
        return lambda: self.ctx.suspend_until(when, is_date=True)

    def wait_for(
        self,
        event: EventName,
        taken: list[int],
        fields: dict[str, Any] | None,
        tested: bool,
        timeout: Seconds | None,
    ) -> Work:
        until = None if timeout is None else self._first(lambda: self.ctx.clock() + timeout)
        wait = EventWait(step=self.name, event=event, fields=fields, until=until)

        def work() -> Any:
            if event == MAIL_RECEIVED and not self.fetcher.links.policy.is_private(self.fetcher.access.chat):
                raise UserError("A function that reports to a group cannot wait for the owner's mail.")
            found = next_event(self.journal, wait, set(taken), self._call if tested else None)
            self.journal.mark_outside(found and is_outside(event, found[1]))
            return found and (found[0], data_of(event, found[1]))

        return work

    def invoke(self, name: str, input: Any) -> Work:
        def start() -> str:
            other = self.catalog.store.find(name)
            if name == self.function and other.overlap:
                raise UserError(f"{name} cannot invoke itself, since it has overlap={other.overlap!r}.")
            return self.catalog.start(self.ctx.tx, other, "function", input, self.journal.outside, child=True)

        return self._joining(self._first(start), name)

    def llm(self, prompt: NonBlank, schema: dict[str, Any] | None, small: bool) -> Work:
        if self.fetcher.is_free:
            small = True
            if len(prompt) + len(str(schema)) > MAX_FREE_PROMPT_LENGTH:
                raise UserError(f"A free function's prompt can have {MAX_FREE_PROMPT_LENGTH:,} characters. Send less.")
            if f"{self.name} (start)" not in self.journal.done and not self.limits.allows(
                self.function, FREE_MODEL_CALLS
            ):
                raise Failed(Error(message=f"It is at its limit of {FREE_MODEL_CALLS}.", blame="permission"))
        input = LlmInput(self.function, prompt, schema, small)
        return self._delegating(LLM, input, "The model call")

    def fetch(self, url: str, headers: dict[str, str]) -> Work:
        return partial(self.fetcher.fetch, url, headers)

    def _offered_call(self, name: str, arguments: dict[str, Any]) -> Work:
        """A call that another feature offers. `function` and `chat` come last, so that no argument replaces them."""
        kind = self.calls[name]
        input = kind.parse_input({**arguments, "function": self.function, "chat": self.fetcher.access.chat})
        self.journal.mark_outside(outside=True)
        return self._delegating(kind, input, f"ctx.{name}")

    def _delegating(self, kind: Kind, input: Any, what: str) -> Work:
        id = self._first(lambda: self.ctx.tx.spawn(kind, input, child=True, subject=self.function))
        return self._joining(id, what)

    def _joining(self, id: str, what: str) -> Work:
        def work() -> Any:
            run = self.ctx.ended(id)
            metadata = self.engine.metadata(id)
            self.journal.mark_outside("outside" in metadata)
            if run and run.status == "completed":
                return run.result
            how = f"failed: {run.error}" if run and run.error else f"was cancelled. {metadata.get('refusal', '')}"
            raise Failed(Error(message=f"{what} {how}".strip(), blame="other"))

        return work


@cache
def _validated(method: Callable[..., Any]) -> Any:
    """Built on first use, so that only the sidecar pays for it."""
    return validate_call(method)


def next_event(
    journal: Journal, wait: EventWait, taken: Collection[int] = (), test: Callable[[Any], Any] | None = None
) -> tuple[int, Any] | None:
    """The number and the stored form of the first event that fits, or None once the time is up."""
    fields, ctx = wait.fields or {}, journal.ctx

    def accept(number: int, stored: Any) -> bool:
        data = data_of(wait.event, stored)
        fits = not fields or (isinstance(data, dict) and all(item in data.items() for item in fields.items()))
        return fits and number not in taken and (not test or bool(test(data)))

    def save_position(seen: int) -> None:
        journal.save(awaiting=ctx.engine.encode(wait.model_copy(update={"after": seen})))

    number, stored = ctx.next_event(engine_name(wait.event), wait.after, wait.until, accept, save_position)
    return None if stored is None else (number, stored)
