"""What the agent is told when it looks up its functions."""

from datetime import datetime

from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.loop.tools import Output
from agentd.sidecar.models import FUNCTION
from agentd.sidecar.service import FunctionService

MAX_LISTED, MAX_RUNS, MAX_STEPS = 50, 10, 5
HOW_TO_PAUSE = "A reply that holds `/functions pause NAME` or `/functions resume NAME` gives the owner that button."


def look_up(functions: FunctionService, scope: Scope, name: str) -> Output:
    """Each with its last run, or those whose names hold `name` with their last few."""
    rows = [row for row in functions.list() if name.lower() in row["name"].lower()]
    rows = [row for row in rows if row["name"] == name] or rows
    if not rows:
        return Output("No function has such a name." if name else "There are no functions.")

    def moment(seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds, functions.catalog.settings.zone):%a %m-%d %H:%M}"

    lines = []
    for row in rows[:MAX_LISTED]:
        facts = [row["status"], *row["triggers"], row["next"] and f"next {moment(row['next'])}", row["about"]]
        lines.append(f"{row['name']} ({row['file']}): {', '.join(filter(None, facts))}")
        if row["error"]:
            lines.append(f"  Its file has an error: {clip(row['error'], 300)}")
        for run in functions.engine.runs(MAX_RUNS if len(rows) == 1 else 1, kind=FUNCTION.name, subject=row["name"]):
            report = functions.report(run)
            error = (report.error or "").partition("\nTraceback")[0]
            outcome = " ".join(str(part) for part in (error, report.result, report.output) if part not in (None, ""))
            if not outcome and run.status == "completed":  # most watchers return nothing
                steps = "; ".join(reversed(functions.steps(run.id)[-MAX_STEPS:]))
                outcome = f"no result. Steps, the last first: {steps}" if steps else "no result"
            if error and report.version not in (None, row["version"]):
                outcome = f"(the function has been changed since) {outcome}"
            lines.append(f"  Run {run.id}, {moment(run.created)}, {run.status}: {clip(outcome, 300)}".rstrip(": "))
    if len(rows) > MAX_LISTED:
        lines.append(f"And {len(rows) - MAX_LISTED} more. Give a part of a name as `name`.")
    # Names and descriptions keep their author's trust, and results may come from anywhere.
    return Output("\n".join([*lines, HOW_TO_PAUSE]), outside=True)
