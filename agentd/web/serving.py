"""The gateway's listening socket and its HTTP server."""

import asyncio
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from agentd.errors import UserError
from agentd.storage.config import Settings
from agentd.web.limits import BoundedProtocol

BACKLOG = 2048
ACCEPTED_AT_ONCE = 64  # so that a burst is counted against the limits before it uses up the file descriptors


def listen(settings: Settings) -> socket.socket:
    host, port = settings.http.host, settings.http.port
    try:
        family = socket.getaddrinfo(host, port)[0][0] if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Change `http.port` or AGENTD_HTTP__PORT.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    return f"http://{host}:{port}"


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="off",
            http=BoundedProtocol,
            backlog=ACCEPTED_AT_ONCE,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            # Inherited by each connection. asyncio would set it only on a socket of its own making.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(BACKLOG)  # asyncio has one number for the kernel's queue and for its own batches

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second to see whether it should exit, which we decide."""
        await asyncio.Event().wait()
