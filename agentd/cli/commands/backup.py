from pathlib import Path
from typing import Annotated

import typer

from agentd.cli.output import note, say
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(backup)


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The archive to write, such as agentd.tar.gz.")],
    secrets: Annotated[bool, typer.Option("--secrets", help="Include keys and tokens, unencrypted.")] = False,
) -> None:
    """Save everything in one archive, whether or not the daemon is running."""
    from agentd.service.backup.saving import save

    for remark in save(Home.find(), file.expanduser(), secrets):
        note(remark)
    size = file.expanduser().stat().st_size
    say(f"Saved {file} ({size / 1e6:.2f} MB), {'with' if secrets else 'without'} secrets.")
