"""One Socket Mode connection. The SDK's own client would reconnect unseen, and /health could not tell."""

import asyncio
import json
import logging
import select
import threading
import time
from collections.abc import AsyncIterator
from typing import Any

from slack_sdk.socket_mode.builtin.connection import Connection, ConnectionState

from agentd.channels.adapter import Unavailable

PING_SECONDS = 4
DEAF_SECONDS = 12
CHECK_SECONDS = 0.25


class Socket:
    def __init__(self, url: str) -> None:
        loop, self._frames = asyncio.get_running_loop(), asyncio.Queue[str]()

        def receive(text: str) -> None:
            loop.call_soon_threadsafe(self._frames.put_nowait, text)

        log = logging.getLogger("slack_sdk")
        self._connection = Connection(url, log, receive_buffer_size=65536, on_message_listener=receive)
        self._state = ConnectionState()  # type: ignore[no-untyped-call]

    async def envelopes(self) -> AsyncIterator[dict[str, Any]]:
        """Until the connection is closed or stops answering pings, which raises."""
        connection = self._connection
        await asyncio.to_thread(connection.connect)
        threading.Thread(target=connection.run_until_completion, args=[self._state], daemon=True).start()
        opened = pinged = time.time()
        while self._is_open() or not self._frames.empty():
            if time.time() - (connection.last_ping_pong_time or opened) > DEAF_SECONDS:
                raise Unavailable("The connection went deaf.")
            if time.time() - pinged > PING_SECONDS:
                await asyncio.to_thread(connection.ping, f"{connection.session_id}:{(pinged := time.time())}")
            try:
                frame = await asyncio.wait_for(self._frames.get(), CHECK_SECONDS)
            except TimeoutError:
                continue
            yield json.loads(frame)
        raise Unavailable("The connection was closed.")

    def _is_open(self) -> bool:
        """The SDK takes the end of the stream for silence."""
        if not (socket := self._connection.sock):
            return False
        (ended := select.poll()).register(socket, select.POLLRDHUP)
        return not ended.poll(0)

    async def acknowledge(self, envelope: dict[str, Any]) -> None:
        await asyncio.to_thread(self._connection.send, json.dumps({"envelope_id": envelope["envelope_id"]}))

    def close(self) -> None:
        """Closing waits for a read in progress, so it happens aside."""
        self._state.terminated = True
        threading.Thread(target=self._connection.close, daemon=True).start()
