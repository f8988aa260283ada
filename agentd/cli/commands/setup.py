import typer

from agentd.cli import wizard
from agentd.cli.output import say
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(setup)


def setup() -> None:
    """Install what is missing, create the home, choose a model and try it."""
    wizard.run(Home.find(), always_check=True)
    say("Setup is done. `agentd` opens a chat.")
