import gc
import socket
from collections.abc import Awaitable
from typing import TYPE_CHECKING

import typer

from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.service.app import App

ROLES = {
    "gateway": "Run only HTTP, the channels and the clock, against AGENTD_REDIS_URL.",
    "worker": "Run only a worker, against AGENTD_REDIS_URL.",
    "sidecar": "Run only the functions' sidecar, against AGENTD_REDIS_URL.",
}


def register(cli: typer.Typer) -> None:
    cli.command()(run)
    for role, summary in ROLES.items():
        cli.command(role, help=summary)(run_role)


def run() -> None:
    """Run the whole daemon in the foreground."""
    # Imports make little garbage. Collecting it would leave gaps in shared pages, which each fork would fill and copy.
    gc.disable()
    from agentd.service import supervisor

    supervisor.run(Home.find(), _serve_http)


def run_role(context: typer.Context) -> None:
    from agentd.service.roles import run_alone

    run_alone(Home.find(), str(context.info_name), _serve_http)


def _serve_http(app: "App", listener: socket.socket) -> Awaitable[None]:
    from agentd.web.server import serve  # here, so that only the gateway loads the web libraries

    return serve(app, listener)
