from importlib import metadata
from typing import Annotated

import typer

from agentd.browser import program
from agentd.cli import packages
from agentd.cli.output import note
from agentd.errors import UserError
from agentd.storage import extras


def register(cli: typer.Typer) -> None:
    cli.command()(install)


def install(extra: Annotated[str, typer.Argument(help="The name of an extra, such as voice.")]) -> None:
    """Install an optional part of agentd now, ahead of its first use."""
    known = [name for name in metadata.metadata("agentd").get_all("Provides-Extra", []) if name != "dev"]
    if extra not in known:
        raise UserError(f"There is no extra named {extra!r}. Choose from: {', '.join(known)}.")
    note(f"Installing the {extra} extra.")
    extras.ensure(extra)
    if extra == "browser" and not program.find():
        packages.install("chromium")
    note(f"The {extra} extra is installed.")
