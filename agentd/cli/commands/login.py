from typing import TYPE_CHECKING, Annotated

import typer

from agentd.cli.output import AsJson, moment, note, table
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.safety.oauth.service import SignIns


def register(cli: typer.Typer) -> None:
    cli.command()(login)


def login(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None, as_json: AsJson = False) -> None:
    """Sign in to an account in a browser. With no name, list the sign-ins."""
    from agentd.cli.sign_in import sign_in

    accounts = sign_ins()
    if name:
        sign_in(accounts, accounts.find(name))
        return
    rows = accounts.rows()
    table(
        rows if as_json else [{**row, "since": moment(row["since"])} for row in rows],
        as_json,
        ("name", "state", "since"),
    )
    for problem in [] if as_json else accounts.problems():
        note(problem)


def sign_ins() -> "SignIns":
    from agentd.cli.commands.mcp import configured_servers
    from agentd.mcp.sign_in import McpSignIn
    from agentd.safety.oauth.service import SignIns

    return SignIns(Home.find(), {"mcp": McpSignIn(configured_servers())})
