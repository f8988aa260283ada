"""The gateway's HTTP server."""

import asyncio
import socket

import uvicorn
from starlette.types import ASGIApp

from agentd.service.listener import BACKLOG
from agentd.web.limits import BoundedProtocol

ACCEPTED_AT_ONCE = 64  # so that a burst is counted against the limits before it uses up the file descriptors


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
