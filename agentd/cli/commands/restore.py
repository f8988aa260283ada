from pathlib import Path
from typing import Annotated

import typer

from agentd.cli.output import moment, say
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(restore)


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An archive from `agentd backup`.")],
    force: Annotated[bool, typer.Option("--force", help="Replace what is in the home and in Redis.")] = False,
) -> None:
    """Bring back a backup, while the daemon is stopped."""
    from agentd.service.backup import restoring

    home = Home.find()
    manifest, held, replaced = restoring.restore(home, file.expanduser(), force)
    say(f"Restored the backup of {moment(manifest.at)} into {home.root}.")
    if replaced:
        say(f"What was there is now in {replaced}.")
    for path in home.root.glob(f"*{restoring.BESIDE}"):
        say(f"Kept your {path.stem}. The backup's is beside it, as {path.name}.")
    if not manifest.secrets and not home.secrets.exists():
        say("The backup has no secrets. Add your keys with `agentd setup` and `agentd secrets set`.")
    if held:
        say(f"Runs that may already have acted are held ({len(held)}). `agentd held` lists them, to release or drop.")
