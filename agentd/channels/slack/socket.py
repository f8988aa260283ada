"""One Socket Mode connection. The SDK's client cannot use SOCKS, and reconnects without telling /health."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException
from websockets.uri import parse_uri

from agentd.channels.adapter import Unavailable
from agentd.channels.sockets import open_socket
from agentd.storage import network

PING_SECONDS = 4
PONG_TIMEOUT = 8.0


class Socket:
    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: ClientConnection | None = None

    async def envelopes(self) -> AsyncIterator[dict[str, Any]]:
        """Raises `Unavailable` when the connection closes or stops answering pings."""
        try:
            uri = parse_uri(self._url)
            self._connection = await connect(
                self._url,
                sock=await asyncio.to_thread(open_socket, uri.host, uri.port, uri.secure),
                ssl=network.tls_context() if uri.secure else None,
                proxy=None,
                ping_interval=PING_SECONDS,
                ping_timeout=PONG_TIMEOUT,
                close_timeout=0,
                max_size=None,
                max_queue=None,  # a full queue would stop the reading of pongs too
            )
            while True:
                yield json.loads(await self._connection.recv())
        except WebSocketException as error:
            raise Unavailable(f"The connection failed ({error}).") from None

    async def acknowledge(self, envelope: dict[str, Any]) -> None:
        assert self._connection
        await self._connection.send(json.dumps({"envelope_id": envelope["envelope_id"]}))

    def close(self) -> None:
        if self._connection:
            self._connection.transport.abort()
