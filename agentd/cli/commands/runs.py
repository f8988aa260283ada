from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, dump, moment, record, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.service.runs import RunService

Status = Literal["queued", "running", "waiting", "held", "completed", "failed", "cancelled", "superseded"]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or enough of its start.")]
SHOWN = ("id", "kind", "status", "conversation", "parent", "attempts", "recoveries", "input", "result", "error")


def register(cli: typer.Typer) -> None:
    help = "List, show, cancel and retry runs."
    add_group(cli, "runs", help, list_runs, show, cancel, retry)


def list_runs(
    context: typer.Context,
    kind: Annotated[str | None, typer.Option(help="Only this kind, such as turn.")] = None,
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only this status.")] = None,
    conversation: Annotated[str | None, typer.Option("--conversation", "-c", help="Only this conversation.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 50,
    internal: Annotated[bool, typer.Option("--all", help="Internal runs too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the newest turns, tasks, sub-agents and function runs."""
    if context.invoked_subcommand:
        return
    # Programs read the JSON, and get every run.
    found = _service().newest(limit, internal=internal or as_json, kind=kind, status=status, conversation=conversation)
    rows = [
        asdict(row.run) | {"about": row.about} | ({} if as_json else {"created": moment(row.run.created)})
        for row in found
    ]
    table(rows, as_json, ("id", "kind", "status", "conversation", "created", "about", "error"), empty="No runs.")


def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run and its steps."""
    service = _service()
    run = service.engine.find(run_id)
    steps = service.engine.steps(run.id)
    if as_json:
        dump({**asdict(run), "steps": [asdict(step) for step in steps]})
        return
    fields: dict[str, Any] = {name: getattr(run, name) for name in SHOWN}
    if wait := service.wait(run):
        fields["waiting"] = f"{wait.reason} at {moment(wait.until)}." if wait.until else f"{wait.reason}."
    if run.status in ("failed", "cancelled", "held"):
        fields["retry"] = service.retry_action(run).note
    record({**fields, "created": moment(run.created), "finished": moment(run.finished)})
    say("")
    rows = [
        {"step": step.name, "at": moment(step.at), "took": f"{step.seconds:.3f} s", "result": step.value}
        if step.done
        else {"step": step.name, "at": moment(step.at), "took": "unfinished", "result": None}
        for step in steps
    ]
    if run.status == "failed":
        rows.append({"step": "(failed)", "at": moment(run.finished), "took": "", "result": run.error})
    table(rows, empty="No steps.")


def cancel(run_id: RunId) -> None:
    """Cancel a run and its children."""
    service = _service()
    run = service.engine.find(run_id)
    if run.finished and not service.engine.members(run.id):
        say(f"{run.id} had already ended as {run.status}.")
    else:
        say(service.cancel(run.id))


def retry(run_id: RunId) -> None:
    """Go on with a failed, cancelled or held run from its last finished step."""
    say(_service().retry(run_id))


def _service() -> "RunService":
    from agentd.service.build import connect

    return connect(Home.find()).runs
