from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from agentd.cli.output import AsJson, dump, moment, record, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.durable.engine import Engine

Status = Literal["queued", "running", "waiting", "held", "completed", "failed", "cancelled", "superseded"]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or enough of its start.")]
SHOWN = ("id", "kind", "status", "conversation", "parent", "attempts", "recoveries", "input", "result", "error")


def register(cli: typer.Typer) -> None:
    runs = typer.Typer(help="List, show, cancel and retry runs.")
    runs.callback(invoke_without_command=True)(list_runs)
    runs.command("list")(list_runs)
    for command in (show, cancel, retry):
        runs.command()(command)
    cli.add_typer(runs, name="runs")


def list_runs(
    context: typer.Context,
    kind: Annotated[str | None, typer.Option(help="Only this kind, such as turn.")] = None,
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only this status.")] = None,
    conversation: Annotated[str | None, typer.Option("--conversation", "-c", help="Only this conversation.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the newest runs."""
    if context.invoked_subcommand:
        return
    runs = _engine().runs(kind=kind, status=status, conversation=conversation, limit=limit)
    rows = [asdict(run) if as_json else {**asdict(run), "created": moment(run.created)} for run in runs]
    table(rows, as_json, ("id", "kind", "status", "conversation", "created", "error"), empty="No runs.")


def show(run_id: RunId, as_json: AsJson = False) -> None:
    """Show a run and its steps."""
    engine = _engine()
    run = engine.find(run_id)
    steps = engine.steps(run.id)
    if as_json:
        dump({**asdict(run), "steps": [asdict(step) for step in steps]})
        return
    fields: dict[str, Any] = {name: getattr(run, name) for name in SHOWN}
    record({**fields, "created": moment(run.created), "finished": moment(run.finished)})
    say("")
    rows = [
        {"step": step.name, "at": moment(step.at), "took": f"{step.seconds:.3f} s", "result": step.value}
        if step.done
        else {"step": step.name, "at": moment(step.at), "took": "unfinished", "result": None}
        for step in steps
    ]
    table(rows, empty="No steps.")


def cancel(run_id: RunId) -> None:
    """Cancel a run and its children."""
    engine = _engine()
    run = engine.find(run_id)
    if run.finished and not engine.members(run.id):
        say(f"{run.id} had already ended as {run.status}.")
    else:
        engine.cancel(run.id)
        say(f"Cancelled {run.id}.")


def retry(run_id: RunId) -> None:
    """Go on with a failed, cancelled or held run from its last finished step."""
    engine = _engine()
    run = engine.find(run_id)
    engine.retry(run.id)
    say(f"Retrying {run.id}.")


def _engine() -> "Engine":
    from agentd.service.build import connect

    return connect(Home.find()).engine
