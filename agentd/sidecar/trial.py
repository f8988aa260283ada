"""A trial: the live version of a function, run on the input of a failed run, with no effects.

The child has no network, no real secrets and only read-only folders. What it fetches comes from the failed run's
record, what it stores is thrown away, and what it sends goes nowhere.
"""

import json
from typing import Any

from agentd.durable import Context, Engine
from agentd.errors import UserError
from agentd.loop.outputs import clip
from agentd.sidecar.child import Child, ChildMessage, Fault, Outcome
from agentd.sidecar.journal import MAX_STEPS
from agentd.sidecar.models import FUNCTION, Error, FailureInput, Trial
from agentd.sidecar.runs import function_input
from agentd.sidecar.service import FunctionService
from agentd.sidecar.store import StateStore

DROPPED = ("notify", "wake", "emit", "sleep", "sleep_until")


class Untestable(Exception):
    """The trial cannot go on without an effect. The text says why."""


def recorded(engine: Engine, run: str) -> dict[str, Any]:
    """What each of a run's steps returned, by name."""
    outcomes = {step.name: step.value for step in engine.steps(run) if step.done}
    return {
        name: outcome["value" if "value" in outcome else "started"]
        for name, outcome in outcomes.items()
        if "value" in outcome or "started" in outcome
    }


def try_out(functions: FunctionService, calls: list[str], ctx: Context, input: FailureInput) -> Trial:
    def work() -> Trial:
        try:
            return _run(functions, calls, str(ctx.run.subject), input.run)
        except (Untestable, UserError) as why:
            return Trial(status="unknown", text=str(why), outside=True)
        except Fault as fault:
            return Trial(status="failed", text=str(fault), outside=True)

    return Trial.model_validate(ctx.step("try", work))


def _run(functions: FunctionService, calls: list[str], name: str, failed: str) -> Trial:
    children, function, run = functions.children, functions.store.find(name), functions.engine.get(failed)
    if not run:
        raise Untestable("The failed run is no longer on record.")
    if children.sandbox.is_off or children.sandbox.fault():
        raise Untestable("Without a sandbox, a trial could have effects.")
    version = functions.versions.load(function.version)
    secrets = dict.fromkeys(children.reach.readable_secrets(name, children.reach.trust(version)), "trial")
    with children.start(version, function, is_trial=True) as (guest, order):
        stand_in = StandIn(guest, functions.engine, name, failed)
        order |= {"name": name, "input": function_input(FUNCTION.input_of(run), order["zone"])}
        ended = stand_in.converse(order | {"journal": {}, "calls": calls, "secrets": secrets})
    if ended.error and _is_walled_in(ended.error):
        raise Untestable(f"It needs the network or a file change, which a trial lacks: {ended.error.message[:300]}")
    result = ended.error.text if ended.error else f"Result: {json.dumps(ended.value, ensure_ascii=False)}"
    text = "\n".join([clip(result, 4000), *stand_in.unsent[:20], clip(guest.output.decode(errors="replace"), 3000)])
    outside = stand_in.outside or guest.files.read_outside
    return Trial(status="failed" if ended.error else "passed", text=text.strip(), outside=outside)


def _is_walled_in(error: Error) -> bool:
    return error.blame == "network" or "Read-only file system" in error.message


class StandIn:
    """Answers the calls on `ctx` in a trial."""

    def __init__(self, child: Child, engine: Engine, function: str, failed: str) -> None:
        self.child, self.engine = child, engine
        self.record = recorded(engine, failed)
        self.stored = StateStore(engine, function)
        self.changed: dict[str, list[Any]] = {}  # each value in a list, which is empty once it is deleted
        self.unsent: list[str] = []
        self.outside = False

    def converse(self, order: dict[str, Any]) -> Outcome:
        request = self.child.exchange(order)
        for _ in range(MAX_STEPS):
            if request.op == "end":
                return Outcome.model_validate(request.arguments)
            request = self.child.exchange(self._step(request) if request.op == "step" else self._answer(request))
        raise Untestable(f"It took more than {MAX_STEPS:,} steps.")

    def _step(self, request: ChildMessage) -> dict[str, Any]:
        """It runs again, since the fix may be in it. One that needs the outside returns what it did before."""
        called = self.child.exchange({"call": ()})
        if not called.error:
            return {"value": called.value}
        return self._replay(request.key) if _is_walled_in(called.error) else {"error": called.error}

    def _answer(self, request: ChildMessage) -> dict[str, Any]:
        op, key = request.op, str(request.arguments.get("key"))
        if op in DROPPED:
            self.unsent.append(f"Not done in a trial: {op} {clip(json.dumps(request.arguments), 500)}")
            return {"value": None}
        match op:
            case "now":
                return {"value": self.record.get(request.key, self.engine.now())}
            case "recall":
                return {"value": self._recall(key)}
            case "keep":
                self.changed[key] = [request.arguments.get("value")]
                return {"value": None}
            case "forget":
                existed, self.changed[key] = bool(self._recall(key)), []
                return {"value": existed}
            case "keys":
                return {"value": sorted(filter(self._recall, {*self.stored.outside_by_key(), *self.changed}))}
            case "fetch" if (name := self.engine.redact(f"read {request.arguments.get('url')}")) in self.record:
                if "error" in self.record[name]:
                    raise Untestable("The failed run could not fetch what it reads.")
                return self._replay(name)
        return self._replay(request.key)

    def _recall(self, key: str) -> list[Any]:
        """As the failed run found it, since that run may have marked its input as seen."""
        if key in self.changed:
            return self.changed[key]
        stored = self.stored.get(key)
        self.outside |= bool(stored and stored[1])
        return list(self.record.get(f"recall {key}", stored[:1] if stored else []))

    def _replay(self, key: str) -> dict[str, Any]:
        if (key := self.engine.redact(key)) not in self.record:
            raise Untestable(f"It got as far as `{key}`, which a trial cannot do.")
        return {"value": self.record[key]}
