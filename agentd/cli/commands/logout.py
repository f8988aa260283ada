from typing import Annotated

import typer

from agentd.cli.commands.login import sign_ins
from agentd.cli.output import say


def register(cli: typer.Typer) -> None:
    cli.command()(logout)


def logout(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Sign out of an account, and ask its server to revoke the tokens."""
    accounts = sign_ins()
    say(accounts.sign_out(accounts.find(name)))
