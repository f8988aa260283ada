import json
import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, dump, moment, note, record, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.sidecar.service import FunctionService

Name = Annotated[str, typer.Argument(metavar="NAME", help="The function's name.")]
Revision = Annotated[str | None, typer.Argument(metavar="VERSION", help="An id from `agentd functions history`.")]
Limit = Annotated[int, typer.Option(min=1, help="At most this many.")]


def register(cli: typer.Typer) -> None:
    help = "List, run, pause and roll back functions."
    add_group(cli, "functions", help, list_functions, show, run, logs, pause, resume, history, rollback, trust)


def list_functions(context: typer.Context, as_json: AsJson = False) -> None:
    """List the functions, and the files that could not be deployed."""
    if context.invoked_subcommand:
        return
    rows = _functions().list()
    if not as_json:
        rows = [
            row | {"status": row["health"], "triggers": "; ".join(row["triggers"]), "next": moment(row["next"])}
            for row in rows
        ]
    table(rows, as_json, ("name", "status", "triggers", "next", "error"), empty="No functions.")


def show(name: Name, as_json: AsJson = False) -> None:
    """Show a function's triggers, next runs, webhook secret and live source."""
    fields = _functions().show(name)
    if not as_json:
        fields |= {field: "\n".join(fields.get(field, ())) for field in ("triggers", "upcoming")} | {"next": None}
    record(fields, as_json)


def run(
    name: Name,
    given: Annotated[str | None, typer.Argument(metavar="INPUT", help="JSON, for ctx.input.")] = None,
    option: Annotated[str | None, typer.Option("--input", help="The same as INPUT.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait for its end. Ctrl-C leaves it running.")] = True,
    as_json: AsJson = False,
) -> None:
    """Run a function now, and print its result."""
    from pydantic_core import from_json

    try:
        input = from_json(os.fsencode(given or option or "null"), allow_inf_nan=False)
    except ValueError as error:
        raise UserError(f"""The input is not JSON ({error}). Write it like '{{"city": "Oslo"}}'.""") from None
    functions = _functions()
    id = functions.start(name, input)
    if not wait:
        record({"id": id}, as_json)
        return
    report = functions.wait(id)
    if as_json:
        dump({**asdict(report), "steps": functions.steps(id)})
    elif report.output:
        note(report.output.rstrip())
    if report.status != "completed":
        cause = (report.error or "It was cancelled.").splitlines()[0]
        raise UserError(f"{name} did not complete. {cause} (see `agentd functions logs {name}`)")
    if not as_json:
        say(json.dumps(report.result, indent=2, ensure_ascii=False))


def logs(name: Name, limit: Limit = 10, as_json: AsJson = False) -> None:
    """Show a function's newest runs, with their steps, output and errors."""
    functions = _functions()
    reports = [asdict(report) | {"steps": functions.steps(report.id)} for report in functions.runs(name, limit)]
    if as_json or not reports:
        table(reports, as_json, empty=f"{name} has no runs on record.")
        return
    for report in reversed(reports):
        say(f"{moment(report['created'])}  {report['id']}  {report['trigger']}  {report['status']}")
        shown = report | {"steps": "\n".join(report["steps"]), "output": report["output"].rstrip()}
        record({f"  {field}": shown[field] for field in ("input", "steps", "output", "result", "error")})


def pause(name: Name) -> None:
    """Stop a function's triggers. Runs that have begun go on."""
    _functions().pause(name)
    say(f"Paused {name}.")


def resume(name: Name) -> None:
    """Start a paused function's triggers."""
    functions = _functions()
    functions.resume(name)
    say(functions.describe(name))


def history(name: Name, revision: Revision = None, limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the versions of a function's file, or show what one of them changed."""
    if revision:
        diff = _functions().diff(name, revision)
        dump({"id": revision, "diff": diff}) if as_json else say(diff.rstrip())
        return
    revisions = _functions().history(name, limit)
    table([asdict(each) | ({} if as_json else {"at": moment(each.at)}) for each in revisions], as_json)


def rollback(name: Name, revision: Revision = None) -> None:
    """Put back a version of a function's file: by default, the one before."""
    say(_functions().rollback(name, revision))


def trust(name: Name) -> None:
    """Make a function's file your own, once you have read it."""
    say(_functions().trust(name))


def _functions() -> "FunctionService":
    from agentd.service.build import connect

    return connect(Home.find()).functions
