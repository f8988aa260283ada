import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.commands.login import sign_ins
from agentd.cli.groups import add_group
from agentd.cli.output import AsJson, note, say, table
from agentd.errors import UserError
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.mcp.store import Servers

Name = Annotated[str, typer.Argument(metavar="SERVER")]
Function = Annotated[str, typer.Argument(metavar="FUNCTION")]
Many = list[str] | None


def register(cli: typer.Typer) -> None:
    help = "Add, list, test and remove MCP servers."
    add_group(cli, "mcp", help, list_servers, add, remove, test, login, logout, grant, revoke)


def list_servers(context: typer.Context, as_json: AsJson = False) -> None:
    """List the servers, without starting any."""
    if context.invoked_subcommand:
        return
    rows = configured_servers().rows()
    columns = ("name", "state", "target", "read_only", "functions", "secrets")
    table(rows, as_json, columns, empty="No MCP servers. `agentd mcp add` adds one.")
    for row in rows:
        if row["problem"] and not as_json:
            note(row["problem"])


def add(
    name: Name,
    target: Annotated[list[str], typer.Argument(metavar="URL | -- COMMAND…")],
    env: Annotated[Many, typer.Option("--env", "-e", metavar="NAME=VALUE", help="A variable for the command.")] = None,
    header: Annotated[Many, typer.Option("--header", "-H", metavar="'NAME: VALUE'", help="An HTTP header.")] = None,
    secret: Annotated[Many, typer.Option(metavar="NAME", help="Grant it this secret, also as ${NAME}.")] = None,
    read_only: Annotated[Many, typer.Option(metavar="TOOL", help="A tool that changes nothing; * matches any.")] = None,
    timeout: Annotated[str | None, typer.Option(help="For its start and for each call; 2m if unset.")] = None,
    description: Annotated[str | None, typer.Option(help="What the agent is told that it is for.")] = None,
) -> None:
    """Add a server. A running daemon takes it up by itself."""
    servers, is_remote = configured_servers(), "://" in target[0]
    if (env or target[1:]) if is_remote else header:
        raise UserError("A URL takes --header; a command takes arguments and --env.")
    if missing := [one for one in secret or () if not servers.secrets.get(one)]:
        raise UserError(f"There is no secret named {missing[0]}. `agentd secrets set {missing[0]}` stores it.")
    command, *arguments = map(_absolute, target)
    entry = {"url": target[0]} if is_remote else {"command": command, "args": arguments}
    more = {"env": _pairs(env, "="), "headers": _pairs(header, ":"), "readOnly": read_only, "timeout": timeout}
    servers.add(name, {key: value for key, value in {**entry, **more, "description": description}.items() if value})
    for one in secret or ():
        servers.secrets.grant(one, f"mcp:{name}")
    say(f"Added {name}. `agentd mcp test {name}` starts it and lists its tools.")
    if problem := servers.problem(name):
        note(problem)


def remove(name: Name) -> None:
    """Remove a server, and what was granted to it."""
    from agentd.service.build import connect
    from agentd.service.connection import NotRunning

    sign_ins().remove(f"mcp:{name}")
    configured_servers().remove(name)
    with suppress(NotRunning):  # a leftover grant has this server's fingerprint, so it fits no other
        app = connect(Home.find())
        with app.engine.batch() as tx:
            for grant in app.policy.grants.all():
                if grant.kind == "tool" and grant.subject.startswith(f"{name}/"):
                    app.policy.grants.revoke(tx, grant.id)
    say(f"Removed {name}.")


def test(name: Annotated[str | None, typer.Argument(metavar="[SERVER]")] = None, as_json: AsJson = False) -> None:
    """Start a server, or all of them, and list the tools."""
    from agentd.mcp.service import McpService

    servers = configured_servers()
    listing = servers.listing()
    names = [name] if name else list(servers.active())
    with closing(McpService(servers)) as hub:
        offers, failures = hub.tools([servers.find(one) for one in names])
    if mistake := listing.bad.get(name) if name else servers.file.fault():
        failures.append(mistake)
    rows = [{**asdict(offer), "read_only": listing.good[offer.server].reads_only(offer.tool)} for offer in offers]
    if rows or as_json or not failures:
        table(rows, as_json, ("server", "tool", "read_only", "description"), empty="No tools.")
    if failures:
        raise UserError("\n".join(failures))


def login(name: Name) -> None:
    """Sign in to a hosted server in a browser."""
    from agentd.cli.sign_in import sign_in

    sign_in(sign_ins(), f"mcp:{name}")


def logout(name: Name) -> None:
    """Sign out of a hosted server."""
    accounts = sign_ins()
    say(accounts.sign_out(accounts.find(f"mcp:{name}")))


def grant(name: Name, function: Function, tools: Annotated[Many, typer.Argument(metavar="[TOOL]…")] = None) -> None:
    """Let a function call these tools of a server, or all of them."""
    configured_servers().grant(name, function, tools or ())
    say(f"The function {function} may call {', '.join(tools or ['every tool'])} of {name}.")


def revoke(name: Name, function: Function) -> None:
    """Take a server's tools from a function."""
    configured_servers().revoke(name, function)
    say(f"The function {function} may no longer call {name}.")


def _absolute(word: str) -> str:
    """A relative path made absolute, since the server will not start in this folder."""
    return str(Path(word).absolute()) if ("/" in word or "." in word) and os.path.exists(word) else word  # noqa: PTH110


def _pairs(given: Sequence[str] | None, separator: str) -> dict[str, str]:
    parts = [one.partition(separator) for one in given or ()]
    if not all(name.strip() and found for name, found, _ in parts):
        raise UserError("Write --env as NAME=VALUE, and --header as 'NAME: VALUE'.")
    return {name.strip(): value.strip() for name, _, value in parts}


def configured_servers() -> "Servers":
    from agentd.mcp.store import Servers
    from agentd.safety.secrets import Secrets
    from agentd.service import build

    home = Home.find()
    home.create()
    return Servers(home, Secrets(home), build.load_settings(home).allow_private)
