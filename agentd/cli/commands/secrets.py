import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, note, say, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.safety.secrets import Secrets

Name = Annotated[str, typer.Argument(metavar="NAME", help="The secret's name, such as GITHUB_TOKEN.")]
Holder = Annotated[str, typer.Argument(metavar="TO", help="function:NAME, command:PROGRAM, mcp:SERVER or host:HOST.")]
Hosts = Annotated[list[str] | None, typer.Option("--host", help="Bind it to this host. Can be given several times.")]


def register(cli: typer.Typer) -> None:
    help = "Store secrets, and grant them to functions, commands and MCP servers."
    secrets = add_group(cli, "secrets", help, list_secrets)
    secrets.command("set")(set_secret)
    for command in (remove, grant, revoke):
        secrets.command()(command)


def list_secrets(context: typer.Context, as_json: AsJson = False) -> None:
    """List the secrets and who has them, never their values."""
    if context.invoked_subcommand:
        return
    secrets = _secrets()
    grants = secrets.grants()
    holders = {name: grants.get(name, []) for name in sorted({*secrets.stored(), *filter(grants.get, grants)})}
    rows = [{"name": name, "granted": to if as_json else ", ".join(to)} for name, to in holders.items()]
    table(rows, as_json, empty="No secrets. Store one with `agentd secrets set NAME`.")


def set_secret(
    name: Name,
    value: Annotated[str | None, typer.Argument(help="Leave it out, to keep it from your shell's history.")] = None,
    hosts: Hosts = None,
) -> None:
    """Store a secret. Type its value at the prompt, or pipe it in."""
    from agentd.safety.secrets import MIN_HIDDEN_LENGTH, holder_named

    holders = [holder_named(f"host:{host}") for host in hosts or ()]
    if value is None and sys.stdin.isatty():
        value = str(typer.prompt(name, hide_input=True, err=True))
    elif value is None:
        value = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    secrets = _secrets()
    secrets.set(name, value)
    for holder in holders:
        secrets.grant(name, holder)
    say(f"Stored {name}.")
    if len(value.strip()) < MIN_HIDDEN_LENGTH:
        note(f"It is shorter than {MIN_HIDDEN_LENGTH} characters, so it cannot be told from other text and hidden.")


def remove(name: Name) -> None:
    """Remove a secret and its grants."""
    _secrets().remove(name)
    say(f"Removed {name}.")


def grant(name: Name, to: Holder) -> None:
    """Let one function, program or MCP server have a secret, or bind it to a host."""
    _secrets().grant(name, to)
    say(f"Granted {name} to {to}.")


def revoke(name: Name, to: Holder) -> None:
    """Take a grant back."""
    _secrets().revoke(name, to)
    say(f"{to} no longer gets {name}.")


def _secrets() -> "Secrets":
    from agentd.safety.secrets import Secrets

    home = Home.find()
    home.create()
    return Secrets(home)
