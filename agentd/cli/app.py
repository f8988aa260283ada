"""Finds the command that was asked for, runs it, and turns its failure into one line."""

from importlib import import_module
from typing import Annotated

import typer

from agentd.cli import commands
from agentd.cli.output import note
from agentd.errors import UserError, explain

INTERRUPTED = 130
# The modules of `commands/`. They are named rather than imported, so that a command loads only its own.
COMMANDS = (
    "ask",
    "backup",
    "browser",
    "calendar",
    "chat",
    "console",
    "doctor",
    "eval",
    "functions",
    "goal",
    "grants",
    "held",
    "importing",
    "install",
    "login",
    "logout",
    "logs",
    "mail",
    "mcp",
    "memory",
    "pair",
    "restore",
    "run",
    "runs",
    "sandbox",
    "schedules",
    "secrets",
    "service",
    "set",
    "setup",
    "skills",
    "status",
    "stop",
    "undo",
    "update",
    "usage",
)


def execute(arguments: list[str]) -> int:
    """The exit code of `agentd ARGUMENTS`."""
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments = ["chat", *arguments]
    try:
        code = _dispatch(arguments)
    except (KeyboardInterrupt, typer.Abort):
        code = INTERRUPTED
    except (UserError, OSError) as error:
        note(explain(error))
        return 1
    except UnicodeEncodeError as error:
        note(f"{error.object[:80]!r} cannot be written as {error.encoding}. Check the arguments and the locale.")
        return 1
    except typer.TyperException as misuse:
        note(f"{misuse.format_message()} Add --help to see the usage.")
        return misuse.exit_code
    if code == INTERRUPTED:
        note("Interrupted.")
    return code


def _dispatch(arguments: list[str]) -> int:
    if arguments in (["status"], ["status", "--json"]):
        # typer loads pydantic to parse any option, which would double the time of the command that scripts poll.
        from agentd.cli.commands.status import status

        status(as_json="--json" in arguments)
        return 0
    return _build(arguments[0])(arguments, prog_name="agentd", standalone_mode=False) or 0


def _build(wanted: str) -> typer.Typer:
    cli = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    cli.callback(invoke_without_command=True)(_root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        import_module(f"{commands.__name__}.{name}").register(cli)
    return cli


def _root(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """A durable personal assistant. With no command, opens a chat."""
    if version:
        from importlib import metadata

        print("agentd", metadata.version("agentd"))
        raise typer.Exit
