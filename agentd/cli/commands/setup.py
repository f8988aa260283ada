import typer

from agentd.cli import wizard
from agentd.cli.output import say
from agentd.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(setup)


def setup() -> None:
    """Install what is missing, create the home and save the API key."""
    wizard.run(Home.find())
    say("Setup is done. `agentd` opens a chat.")
