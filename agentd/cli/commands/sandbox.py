from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.output import say
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.safety.sandbox import Sandbox


def register(cli: typer.Typer) -> None:
    sandbox = typer.Typer(help="Open a server that a command started, or remove what commands installed.")
    for command in (preview, clear):
        sandbox.command()(command)
    cli.add_typer(sandbox, name="sandbox", no_args_is_help=True)


def preview(
    port: Annotated[str, typer.Argument(help="The port that the server listens on.")],
    conversation: Annotated[str, typer.Option("--conversation", "-c", help="Where it was started.")] = "main",
) -> None:
    """Let your browser reach a server in the sandbox, as /preview does."""
    from agentd.workbench import sandbox_commands

    say(sandbox_commands.preview(_sandbox(), conversation, port))


def clear() -> None:
    """Remove the packages and caches that commands installed."""
    from agentd.workbench import sandbox_commands

    say(sandbox_commands.packages(_sandbox(), "clear"))


def _sandbox() -> "Sandbox":
    from agentd.service.build import connect

    return connect(Home.find()).sandbox
