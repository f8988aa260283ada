import typer

from agentd.cli.daemon import stop_daemon
from agentd.cli.output import say
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(stop)


def stop() -> None:
    """Stop the daemon. Unfinished work resumes at the next start."""
    say("Stopped." if stop_daemon(Home.find()) else "agentd was not running.")
