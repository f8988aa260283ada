"""Runs and their steps, as people read them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentd.durable import Run, Step
from agentd.sidecar.models import FUNCTION
from agentd.sidecar.service import OWN_STEPS
from agentd.strings import short_line
from agentd.web.console.filters import duration

GIST = 140


@dataclass(frozen=True)
class Moment:
    title: str
    gist: str = ""
    details: dict[str, Any] = field(default_factory=dict)
    tokens: int = 0
    failed: bool = False
    run: str | None = None  # the run that this step started or waited for


def gist(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return short_line(text[: GIST * 4], GIST)


def moment(run: Run, step: Step) -> Moment:
    name = re.sub(r"#\d+$", "", step.name)
    if not step.done:
        return Moment(name, "Its outcome is unknown." if run.finished else "In progress…")
    if run.kind == FUNCTION.name and name not in OWN_STEPS:
        match step.value:
            case {"error": {"type": kind, "message": message, **rest}}:
                error = f"{kind}: {message}"
                return Moment(name, gist(error), {"Error": f"{error}\n{rest.get('traceback', '')}"}, failed=True)
            case {"value": value}:
                return Moment(name, gist(value), {"Output": value})
    match step.value:
        case {"reply": {"text": text, "calls": calls, "model": model}, "halted": halted}:
            asked = [{call["name"]: call["arguments"]} for call in calls]
            line = halted or text or f"Calls {', '.join(call['name'] for call in calls)}"
            return Moment(
                name, gist(line), {"Model": model, "Output": text, "Calls": asked}, tokens(step), bool(halted)
            )
        case {"call": str(call), "job": job, "result": result, "error": error}:
            tool, _, arguments = call.partition(" ")
            title = f"{tool} result" if name.startswith("result ") else tool
            line = result if name.startswith("result ") else re.sub(r"'(\w+)': ", r"\1: ", arguments.strip("{}"))
            return Moment(title, gist(line), {"Input": arguments, "Output": result}, failed=error, run=job)
        case {"id": id, "kind": kind, "status": status, "created": start, "finished": end} if name.startswith("join "):
            line = f"for the {kind}: {status} after {duration(end - start)}"
            return Moment("wait", line, failed=status == "failed", run=id)
    is_plumbing = name in ("open", "close", *OWN_STEPS)
    return Moment(name, "" if is_plumbing else gist(step.value), {"Output": step.value})


def retries(run: Run, steps: Sequence[Step]) -> int:
    """The retries of the whole run, plus those of a function's single steps."""
    return run.attempts + sum(bool(re.search(r" \(try \d+\)$", step.name)) for step in steps)


def tokens(step: Step) -> int:
    """The tokens that a model call read and wrote."""
    match step.value:
        case {"reply": {"tokens": int(count)}}:
            return count
    return 0
