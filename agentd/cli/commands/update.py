import time
from pathlib import Path
from typing import Annotated

import typer

from agentd.cli.daemon import POLL_INTERVAL, is_running
from agentd.cli.output import note, say
from agentd.errors import UserError
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(update)


def update(
    source: Annotated[
        Path | None, typer.Option("--from", exists=True, help="A folder or a wheel to install from instead.")
    ] = None,
) -> None:
    """Install the newer version, after a backup. If it is not healthy, the old one comes back."""
    from agentd.service.build import load_settings
    from agentd.updates import service
    from agentd.updates.plan import Plan, try_lock

    home, shown = Home.find(), "done"
    service.start(home, load_settings(home), is_running(home), source)
    while not (lock := try_lock(home.update)):
        if (phase := Plan.load(home.update).phase) not in (shown, "done"):
            note(f"{(shown := phase).capitalize()}...")
        time.sleep(POLL_INTERVAL)
    with lock:
        plan = Plan.load(home.update)
    if plan.failure or not plan.outcome:
        raise UserError(plan.outcome or "The updater was cut off. The next `agentd` command takes the update back.")
    say(plan.outcome)
