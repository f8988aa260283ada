import sys
from pathlib import Path
from typing import Annotated

import typer

from agentd.cli import wizard
from agentd.cli.output import say
from agentd.errors import UserError
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command("import")(import_home)


def import_home(
    folder: Annotated[Path | None, typer.Argument(help="Such as ~/.openclaw. Found by itself if left out.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing after the preview.")] = False,
    keys: Annotated[bool, typer.Option("--keys", help="Copy API keys and bot tokens too.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the latest import.")] = False,
) -> None:
    """Move in from OpenClaw, Hermes or nanobot: memory, skills, jobs, channels and past conversations."""
    from agentd.cli.wizard import folder as folder_step
    from agentd.cli.wizard import moving_in, programs
    from agentd.service import importing
    from agentd.service.importing import record, undoing

    home, interactive = Home.find(), sys.stdin.isatty() and not yes
    if undo:
        if folder or not (records := record.load(home)):
            raise UserError("--undo takes no folder." if folder else "There is no import to undo.")
        with moving_in.opened(home) as app:
            say(f"Undid the import from {records[-1].source}: {moving_in.counted(undoing.undo(app))}.")
        return
    found = [folder] if folder else importing.find_homes()
    if len(found) != 1:
        homes = f"several homes ({', '.join(map(str, found))})" if found else "no ~/.openclaw, ~/.hermes or ~/.nanobot"
        raise UserError(f"Found {homes}. Name the folder: `agentd import FOLDER`.")
    moving_in.preview(plan := importing.read(found[0]), say)
    if not yes and not (interactive and typer.confirm("Import this?", default=True, err=True)):
        raise UserError("Nothing was imported." + ("" if interactive else " Add --yes to go ahead."))
    keys = keys or (interactive and moving_in.ask_for_keys(plan))
    if is_new := not home.exists():
        programs.run(home, interactive)
        folder_step.run(home, interactive)
    moving_in.carry_out(home, plan, keys, say)
    if is_new:
        wizard.run(home, may_ask=interactive)
        say("`agentd` starts it and opens a chat.")
