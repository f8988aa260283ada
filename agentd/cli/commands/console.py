import json
import os
import sys
from typing import Annotated

import typer

from agentd.cli.daemon import ensure_daemon
from agentd.cli.output import note, say
from agentd.storage.home import Home


def register(cli: typer.Typer) -> None:
    cli.command()(console)


def console(browser: Annotated[bool, typer.Option(help="Open the link in a browser.")] = True) -> None:
    """Open the web console, signed in, starting the daemon if none runs."""
    import webbrowser

    home = Home.find()
    path = ensure_daemon(home).request("POST", "/api/console/link")["path"]
    link = json.loads(home.address.read_text())["url"] + path
    say(link)
    note("The link signs in one browser, once, within five minutes.")
    # With no desktop, `webbrowser` would start a text browser, which cannot run the console.
    if browser and (sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))):
        webbrowser.open(link)
