"""A function's run: admit it, pin its version, and replay it in a fresh child until it ends or has to wait."""

import json
import random
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

from agentd.durable import Batch, Context, Retry, Run, Suspended
from agentd.errors import UserError
from agentd.safety.secrets import Secrets
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.child import Fault, Killed, Outcome
from agentd.sidecar.children import Children
from agentd.sidecar.journal import Journal
from agentd.sidecar.limits import Limits
from agentd.sidecar.models import FAILURE, FUNCTION, Error, Function, data_of, is_outside
from agentd.sidecar.packages import NotInstalled
from agentd.sidecar.requests import MAX_BACKOFF, Requests, backoff, next_event
from agentd.sidecar.versions import Versions


class Running:
    def __init__(self, catalog: Catalog, versions: Versions, children: Children, secrets: Secrets) -> None:
        self.catalog = catalog
        self.versions = versions
        self.children = children
        self.secrets = secrets
        self.engine = catalog.engine
        self.limits = Limits(catalog)
        share = max(catalog.settings.functions.threads // 2, 1)
        self._seats = defaultdict[str, threading.Semaphore](lambda: threading.Semaphore(share))

    def run(self, ctx: Context) -> Any:
        with self._seat(str(ctx.run.subject)):
            return self._advance(ctx, Journal(ctx))

    def _advance(self, ctx: Context, journal: Journal) -> Any:
        if "end" in journal.done:
            return journal.done["end"]["value"]
        begun = journal.step("begin", lambda: self._begin(journal))
        if "refusal" in begun:
            raise UserError(begun["refusal"])
        function = Function.model_validate(begun["function"])
        if (wait := json.loads(journal.notes.get("awaiting", "null"))) and wait["step"] not in journal.done:
            next_event(ctx, wait)  # an event that is meant for another run starts no process

        attempt = next(number for number in count(1) if f"retry {number}" not in journal.done)
        if attempt > 1:
            journal.wait_until(journal.done[f"retry {attempt - 1}"]["at"])
        try:
            ended = self._compute(journal, function)
        except NotInstalled as problem:  # they were once, but on another machine or before a restore
            raise Retry(str(problem), after=MAX_BACKOFF) from None
        if not (error := ended.error):
            return journal.step("end", lambda: self._end(journal, function, ended.value))["value"]
        if attempt <= function.retries and error.type != "OutcomeUnknown":
            raise Suspended(journal.step(f"retry {attempt}", lambda: self._retry(ctx, error, attempt))["at"], {})
        journal.note(failure=self.engine.encode(error))
        raise UserError(error.text)

    def _begin(self, journal: Journal) -> dict[str, Any]:
        """A refused run ends as cancelled, since any other end is an event that could feed a loop."""
        ctx, run = journal.ctx, journal.ctx.run
        function = self.catalog.get(str(run.subject))
        refusal = self._refusal(ctx, function) if function else "The function has been removed."
        if refusal or not function:
            ctx.tx.redis("HSET", journal.key, "refusal", str(refusal))
            ctx.tx.cancel(run.id)
            return {"refusal": refusal}
        origin = run.input["input"]
        journal.meet(is_outside(origin["on"], run.input["data"]) if "on" in origin else origin.get("outside"))
        ctx.tx.redis("HSET", journal.key, "function_version", function.version)
        return {"function": function}

    def _refusal(self, ctx: Context, function: Function) -> str | None:
        run, origin = ctx.run, ctx.input["input"]
        if origin.get("on") in ("run.completed", "run.failed") and run.input["data"].get("subject") == function.name:
            return "A function does not hear of its own runs."
        if refusal := self.limits.refusal(run):
            return refusal
        if "due" in run.input and function.overlap != "queue":
            newest = self.engine.runs(10, subject=function.name, kind=FUNCTION.name)
            # A slot from the future ran while the clock was ahead.
            if any(run.input["due"] < other.input.get("due", 0) <= ctx.clock() + 1 for other in newest):
                return "It was so late that the run of a later slot took its place."
        others = self.engine.members(function.run_options["group"]) if function.overlap in ("skip", "cancel") else []
        for earlier in (other for other in others if (other.created, other.id) < (run.created, run.id)):
            if function.overlap == "cancel":
                ctx.tx.redis("HSET", f"run:{earlier.id}", "refusal", f"Run {run.id} took its place.")
                ctx.tx.cancel(earlier.id)
            # A slot that has not begun by now gives way to a later one.
            elif "due" not in earlier.input or "due" not in run.input or self._has_begun(earlier):
                return f"Skipped, since run {earlier.id} had not ended."
        return None

    def _has_begun(self, run: Run) -> bool:
        return bool(self.engine.query("HEXISTS", f"run:{run.id}", "function_version"))

    def _compute(self, journal: Journal, function: Function) -> Outcome:
        ctx, name = journal.ctx, function.name
        with (
            self.children.start(self.versions.load(function.version), function) as (guest, order),
            ctx.interruptible(guest.process.kill),
        ):
            journal.child, requests = guest, Requests(journal, self.limits, name, guest)
            order |= {"name": name, "input": _input(ctx.run, order["zone"]), "journal": journal.values()}
            try:
                request = guest.exchange(order | {"secrets": self.secrets.granted(f"function:{name}")})
                if "output" in journal.notes and request.op != "end":
                    guest.output = b""  # printed again by the replay
                while request.op != "end":
                    request = guest.exchange(requests.answer(request))
                return Outcome.model_validate(request.arguments)
            except Killed as killed:
                raise Retry(str(killed), after=0) from None
            except Fault as fault:
                return Outcome(error=Error(type="Stopped", message=str(fault)))
            finally:
                journal.note()

    @contextmanager
    def _seat(self, name: str) -> Iterator[None]:
        """One function gets at most half of the threads, so that its endless loops leave the others running."""
        if not self._seats[name].acquire(timeout=1):
            raise Retry("Waiting for its other runs.", after=random.uniform(2, 6), patient=True)
        try:
            yield
        finally:
            self._seats[name].release()

    def _end(self, journal: Journal, function: Function, result: Any) -> dict[str, Any]:
        journal.shrink()
        self.catalog.note(journal.ctx.tx, function.name, failures=None, failing_since=None)
        return {"value": result}

    def _retry(self, ctx: Context, error: Error, attempt: int) -> dict[str, Any]:
        _redo(ctx.tx, ctx.run, error)
        return {"error": error, "at": ctx.clock() + backoff(attempt)}

    def aborted(self, run: Run, reason: str | None, tx: Batch) -> None:
        """Stored together with the failure. The agent sees for itself how a run that it asked for ended."""
        stored = self.engine.query("HGET", f"run:{run.id}", "failure")
        error = Error.model_validate_json(stored) if stored else Error(message=reason or "", blame="other")
        tx.redis("HDEL", f"run:{run.id}", "failure")
        _redo(tx, run, error)
        if reason and run.input["input"]["trigger"] != "agent":
            tx.spawn(FAILURE, {"run": run.id, "error": error}, key=f"failure:{run.subject}", subject=run.subject)


def _redo(tx: Batch, run: Run, error: Error) -> None:
    """If the run is tried again, so is the step whose error ended it."""
    if error.step:
        tx.redis("HSET", f"run:{run.id}", f"redo {error.step}", 1)


def _input(run: Run, zone: str) -> Any:
    if "due" in run.input:
        return {"due": datetime.fromtimestamp(run.input["due"], ZoneInfo(zone)).isoformat(timespec="seconds")}
    event = run.input["input"].get("on")
    return data_of(event, run.input["data"]) if event else run.input["data"]


def emit_later(ctx: Context) -> None:
    ctx.emit(ctx.input["event"], ctx.input["data"])
