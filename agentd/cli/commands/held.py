from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, moment, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.durable import Engine, Run

Ids = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Ids, or enough of their start.")]
Every = Annotated[bool, typer.Option("--all", help="Every held run.")]


def register(cli: typer.Typer) -> None:
    help = "List, release and drop the runs held after a restore or damage to the store."
    add_group(cli, "held", help, list_held, release, drop)


def list_held(context: typer.Context, as_json: AsJson = False) -> None:
    """List the held runs, oldest first."""
    if context.invoked_subcommand:
        return
    with _engine() as engine:
        runs = _chosen(engine, None, every=True)
    rows = [asdict(run) if as_json else {**asdict(run), "created": moment(run.created)} for run in runs]
    table(rows, as_json, ("id", "kind", "conversation", "subject", "created"), empty="No run is held.")


def release(ids: Ids = None, every: Every = False) -> None:
    """Let held runs go on from their last finished step."""
    with _engine() as engine:
        for run in _chosen(engine, ids, every):
            engine.retry(run.id)
            say(f"Released {run.id}.")


def drop(ids: Ids = None, every: Every = False) -> None:
    """Cancel held runs and their children."""
    with _engine() as engine:
        for run in _chosen(engine, ids, every):
            if not engine.find(run.id).finished:  # or it went with its parent
                engine.cancel(run.id)
            say(f"Dropped {run.id}.")


def _chosen(engine: "Engine", ids: list[str] | None, every: bool) -> list["Run"]:
    if bool(ids) == every:
        raise UserError("Name the runs, or add --all. `agentd held` lists them.")
    runs = [engine.find(id) for id in ids] if ids else engine.runs(engine.counts()["held"], status="held")[::-1]
    if other := next((run for run in runs if run.status != "held"), None):
        raise UserError(f"Run {other.id} is {other.status}, not held. `agentd held` lists those that are.")
    return runs


@contextmanager
def _engine() -> Iterator["Engine"]:
    """Also before the daemon's first start."""
    from agentd.service import build, offline

    if not (home := Home.find()).exists():
        raise UserError(f"{home.root} is not set up. Run `agentd setup`, or check AGENTD_HOME.")
    with offline.redis_running(home, build.load_settings(home)):
        yield build.connect(home).engine
