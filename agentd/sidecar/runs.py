"""A function's run: admit it, pin its version, and replay it in a fresh child until it ends or has to wait."""

import random
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from agentd.durable import Batch, Context, Kind, Retry, Run, Suspended
from agentd.durable.events import MAIL_RECEIVED, RUN_COMPLETED, RUN_FAILED
from agentd.durable.signals import MAX_BACKOFF, backoff
from agentd.errors import UserError
from agentd.loop.feature import Features
from agentd.safety.access import Access, Permission
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.child import Fault, Killed, Outcome
from agentd.sidecar.children import Children
from agentd.sidecar.fetch import Fetcher
from agentd.sidecar.journal import Journal
from agentd.sidecar.limits import Limits
from agentd.sidecar.models import (
    FAILURE,
    FUNCTION,
    DelayedEvent,
    Error,
    EventWait,
    FailureInput,
    Function,
    FunctionInput,
    data_of,
    is_outside,
)
from agentd.sidecar.packages import NotInstalled
from agentd.sidecar.requests import Requests, next_event
from agentd.sidecar.versions import Versions

REFUSED_HINT = "List it in `reads` or `hosts`, or the owner can allow it from the notice."


class FunctionRunner:
    def __init__(
        self, catalog: Catalog, versions: Versions, children: Children, calls: Mapping[str, Kind], features: Features
    ) -> None:
        self.features = features
        self.catalog = catalog
        self.versions = versions
        self.children = children
        self.reach = children.reach
        self.calls = calls
        self.store = catalog.store
        self.engine = catalog.engine
        self.limits = Limits(catalog)
        share = max(catalog.settings.functions.threads // 2, 1)
        self._threads = defaultdict[str, threading.Semaphore](lambda: threading.Semaphore(share))

    def run(self, ctx: Context, input: FunctionInput) -> Any:
        with self._thread_for(str(ctx.run.subject)):
            return self._advance(ctx, Journal(ctx), input)

    def _advance(self, ctx: Context, journal: Journal, input: FunctionInput) -> Any:
        if "end" in journal.done:
            return journal.done["end"]["value"]
        begun = journal.step("begin", lambda: self._begin(journal, input))
        if "refusal" in begun:
            raise UserError(begun["refusal"])
        function = Function.model_validate(begun["function"])
        if "awaiting" in journal.metadata:
            wait = EventWait.model_validate_json(journal.metadata["awaiting"])
            if wait.step not in journal.done:
                next_event(journal, wait)  # sleeps on, without starting a process, if no event fits

        attempt = next(number for number in count(1) if f"retry {number}" not in journal.done)
        if attempt > 1:
            ctx.suspend_until(journal.done[f"retry {attempt - 1}"]["at"])
        try:
            ended = self._compute(journal, function, input)
        except NotInstalled as missing:  # its packages were installed once, but on another machine or before a restore
            raise Retry(str(missing), after=MAX_BACKOFF) from None
        error = ended.error
        if not error:
            return journal.step("end", lambda: self._end(journal, function, ended.value))["value"]
        if attempt <= function.retries and error.type != "OutcomeUnknown":
            raise Suspended(journal.step(f"retry {attempt}", lambda: self._retry(ctx, error, attempt))["at"], {})
        journal.save(failure=self.engine.encode(error))
        raise UserError(error.text)

    def _begin(self, journal: Journal, input: FunctionInput) -> dict[str, Any]:
        """A refused run ends as cancelled, since any other end is an event that could feed a loop."""
        ctx, run = journal.ctx, journal.ctx.run
        function = self.store.get(str(run.subject))
        refusal = self._refusal(ctx, function, input) if function else "The function has been removed."
        if refusal or not function:
            ctx.tx.set_metadata(run.id, refusal=refusal)
            ctx.tx.cancel(run.id)
            return {"refusal": refusal}
        origin = input.input
        journal.mark_outside(is_outside(origin.on, input.data) if origin.on else origin.outside)
        ctx.tx.set_metadata(run.id, function_version=function.version)
        return {"function": function}

    def _refusal(self, ctx: Context, function: Function, input: FunctionInput) -> str | None:
        run = ctx.run
        if input.input.on in (RUN_COMPLETED, RUN_FAILED) and input.data.get("subject") == function.name:
            return "A function does not hear of its own runs."
        chat = self.store.status(function.name).chat
        if input.input.on == MAIL_RECEIVED and chat and not self.reach.policy.is_private(chat):
            return "A function that reports to a group does not hear of the owner's mail."
        if refusal := self.limits.refusal(run):
            return refusal
        if input.due is not None and function.overlap != "queue":
            newest = self.engine.runs(10, subject=function.name, kind=FUNCTION.name)
            # A slot that is still in the future ran while the clock was ahead, and does not count.
            if any(input.due < (FUNCTION.input_of(other).due or 0) <= ctx.clock() + 1 for other in newest):
                return "It was so late that the run of a later slot took its place."
        others = self.engine.members(function.run_options["group"]) if function.overlap in ("skip", "cancel") else []
        for earlier in (other for other in others if (other.created, other.id) < (run.created, run.id)):
            if function.overlap == "cancel":
                ctx.tx.set_metadata(earlier.id, refusal=f"Run {run.id} took its place.")
                ctx.tx.cancel(earlier.id)
            elif input.due is None or not self._gives_way(earlier):
                return f"Skipped, since run {earlier.id} had not ended."
        return None

    def _gives_way(self, run: Run) -> bool:
        """The run of a slot gives way to that of a later one, unless it is under way."""
        if FUNCTION.input_of(run).due is None:
            return False
        # In this order, since it may be refused at any moment, which stores its first step and ends it at once.
        return not self.engine.has_step(run.id, "begin") or "refusal" in self.engine.metadata(run.id)

    def _compute(self, journal: Journal, function: Function, input: FunctionInput) -> Outcome:
        version = self.versions.load(function.version)
        fetcher = Fetcher(journal, self.reach, function, version)
        trust, access = fetcher.trust, fetcher.access
        journal.mark_outside(trust.untrusted)
        if trust.free:
            fetcher.fetch_reads(input.input.trigger)
        unmet = self.reach.policy.unmet(access, self.features.folder_permissions(access))
        with (
            self.features.changing(journal.ctx, access, None),
            self.children.start(version, function, [Path(each.subject) for each in unmet]) as (guest, order),
            journal.ctx.interruptible(guest.process.kill),
        ):
            journal.child, requests = guest, Requests(journal, self.limits, fetcher, guest, self.calls)
            secrets = self.reach.readable_secrets(function.name, trust)
            order |= {"name": function.name, "input": function_input(input, order["zone"])}
            order |= {"journal": journal.values(), "calls": list(self.calls), "secrets": secrets}
            try:
                ended = self._converse(requests, order)
            finally:
                if refused := list(dict.fromkeys([*guest.process.refused, *fetcher.refused])):
                    self._report(journal, access, refused)
                elif access.hosts:
                    self.reach.policy.withdraw_notices(access)
                journal.save()
        if remark := guest.process.snapshot.remark():
            journal.save(output=f"{journal.metadata.get('output', '')}\n{remark}".strip(), outside="1")
        if ended.error and refused:
            message = f"{ended.error.message}\nNot allowed to connect to {', '.join(refused)}. {REFUSED_HINT}"
            return Outcome(error=ended.error.model_copy(update={"message": message, "blame": "permission"}))
        return ended

    def _converse(self, requests: Requests, order: dict[str, Any]) -> Outcome:
        guest = requests.child
        try:
            request = guest.exchange(order)
            if "output" in requests.journal.metadata and request.op != "end":
                guest.output = b""  # printed again by the replay
            while request.op != "end":
                request = guest.exchange(requests.answer(request))
            return Outcome.model_validate(request.arguments)
        except Killed as killed:
            raise Retry(str(killed), after=0) from None
        except Fault as fault:
            return Outcome(error=Error(type="Stopped", message=str(fault)))

    def _report(self, journal: Journal, access: Access, hosts: list[str]) -> None:
        """The owner gets one notice, with a button that adds the hosts to the function's reach."""
        journal.save(refused=" ".join(hosts))
        with self.engine.batch() as tx:
            self.reach.policy.report(tx, access, [Permission(kind="host", subject=host, detail="") for host in hosts])

    @contextmanager
    def _thread_for(self, name: str) -> Iterator[None]:
        """One function gets at most half of the threads, so that its endless loops leave the others running."""
        if not self._threads[name].acquire(timeout=1):
            raise Retry("Waiting for its other runs.", after=random.uniform(2, 6), patient=True)
        try:
            yield
        finally:
            self._threads[name].release()

    def _end(self, journal: Journal, function: Function, result: Any) -> dict[str, Any]:
        journal.shrink()
        self.store.update_status(journal.ctx.tx, function.name, failures=None, failing_since=None)
        return {"value": result}

    def _retry(self, ctx: Context, error: Error, attempt: int) -> dict[str, Any]:
        _redo(ctx.tx, ctx.run, error)
        return {"error": error, "at": ctx.clock() + backoff(attempt)}

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        """A run that the agent started is not counted or repaired, since the agent sees its error itself."""
        stored = self.engine.metadata(run.id).get("failure")
        error = Error.model_validate_json(stored) if stored else Error(message=reason or "", blame="other")
        tx.set_metadata(run.id, failure=None)
        _redo(tx, run, error)
        if reason and FUNCTION.input_of(run).input.trigger != "agent":
            tx.spawn(FAILURE, FailureInput(run=run.id, error=error), key=f"failure:{run.subject}", subject=run.subject)


def _redo(tx: Batch, run: Run, error: Error) -> None:
    """If the run is tried again, so is the step whose error ended it."""
    if error.step:
        tx.set_metadata(run.id, **{f"redo {error.step}": "1"})


def function_input(input: FunctionInput, zone: str) -> Any:
    """What the function gets as `ctx.input`."""
    if input.due is not None:
        return {"due": datetime.fromtimestamp(input.due, ZoneInfo(zone)).isoformat(timespec="seconds")}
    return data_of(input.input.on, input.data) if input.input.on else input.data


def emit_delayed(ctx: Context, input: DelayedEvent) -> None:
    ctx.emit(input.event, input.data)
