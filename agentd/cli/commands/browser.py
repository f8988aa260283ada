from typing import Annotated

import typer

from agentd.cli.output import AsJson, moment, say, table
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    browser = typer.Typer(help="List the sites that the browser is signed in to, and sign out.")
    browser.callback(invoke_without_command=True)(sessions)
    for command in (sessions, signout):
        browser.command()(command)
    cli.add_typer(browser, name="browser")


def sessions(context: typer.Context, as_json: AsJson = False) -> None:
    """List the sites that the browser is signed in to."""
    from agentd.browser.store import Profiles

    if context.invoked_subcommand:
        return
    saved = Profiles(Home.find()).all()
    rows = [{"site": site, "changed": at if as_json else moment(at)} for site, at in saved.items()]
    table(rows, as_json, empty="The browser is signed in nowhere.")


def signout(site: Annotated[str, typer.Argument(help="A site, such as example.com.")]) -> None:
    """Delete a site's cookies and storage."""
    from agentd.browser.store import Profiles

    say(Profiles(Home.find()).remove(site))
