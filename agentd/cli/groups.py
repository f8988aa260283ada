"""Commands that have subcommands, such as `agentd mail`."""

from collections.abc import Callable

import typer

Command = Callable[..., None]


def add_group(cli: typer.Typer, name: str, help: str, listing: Command, *commands: Command) -> typer.Typer:
    """`listing` is both `agentd NAME` and `agentd NAME list`.

    typer also calls it before every subcommand, so it must do nothing if `context.invoked_subcommand` is set.
    """
    group = typer.Typer(help=help)
    group.callback(invoke_without_command=True)(listing)
    group.command("list")(listing)
    for command in commands:
        group.command()(command)
    cli.add_typer(group, name=name)
    return group
