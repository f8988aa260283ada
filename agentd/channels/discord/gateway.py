"""The event stream. discord.py's own loop reconnects without telling /health, and at an address of its own."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import discord
from discord.gateway import DiscordWebSocket, ReconnectWebSocket
from yarl import URL

from agentd.channels.adapter import Unavailable
from agentd.channels.discord.client import MISSING_INTENT, REFUSED_TOKEN, REQUEST_TIMEOUT, Client, Json

SILENCE_TIMEOUT = 9.0  # then a heartbeat is sent, and after as long again the connection is given up
CLOSE_TIMEOUT = 0.5
KEEP_SESSION = 4000  # a normal close would end the session
SESSION_ENDED = (4003, 4007, 4009)
SPARE_SESSIONS = 5  # Discord resets the token of a bot that starts more sessions in a day than it may
CLOSE_REASONS = {4004: REFUSED_TOKEN, 4014: MISSING_INTENT}


class Gateway:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._session: Json = {}  # what it takes to have Discord send the events that were missed

    async def receive(self, handle: Callable[[str, Json], Awaitable[None]]) -> None:
        """Returns when Discord asks for a new connection. An event comes again unless `handle` has returned."""
        frames = self.client.frames = asyncio.Queue()
        socket = await asyncio.wait_for(self._connect(), REQUEST_TIMEOUT)
        reader = asyncio.create_task(self._read(socket, frames))
        try:
            while True:
                frame = await self._next(socket, frames)
                if frame["op"] == socket.RECONNECT:
                    return
                if frame["op"] == socket.INVALIDATE_SESSION:
                    was_resuming, self._session = bool(self._session), {}
                    if was_resuming:
                        return
                    raise Unavailable("Discord refused a new session.", after=5)
                if frame["op"] == socket.DISPATCH:
                    await handle(frame["t"], frame["d"])
                    self._advance(frame)
        finally:
            reader.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(socket.close(KEEP_SESSION), CLOSE_TIMEOUT)

    async def _connect(self) -> DiscordWebSocket:
        offer = await self.client.call("GET", "/gateway/bot")
        limit = offer["session_start_limit"]
        if not self._session and limit["remaining"] <= SPARE_SESSIONS:
            raise Unavailable("The bot has used up today's connections to Discord.", limit["reset_after"] / 1000)
        options = {"gateway": URL(offer["url"])} | self._session
        try:
            return await DiscordWebSocket.from_client(self.client, resume=bool(self._session), **options)  # type: ignore[arg-type]
        except Exception as error:
            self._session = {}  # its address may be gone for good
            raise Unavailable(f"The connection failed ({type(error).__name__}).") from error

    def _advance(self, frame: Json) -> None:
        if frame["t"] == "READY":
            self._session = {"gateway": URL(frame["d"]["resume_gateway_url"]), "session": frame["d"]["session_id"]}
        self._session["sequence"] = frame["s"]

    async def _read(self, socket: DiscordWebSocket, frames: asyncio.Queue[str | Exception]) -> None:
        """In a task of its own, so that heartbeats are answered while a message is being stored."""
        try:
            while True:
                await socket.poll_event()
        except Exception as error:
            frames.put_nowait(error)

    async def _next(self, socket: DiscordWebSocket, frames: asyncio.Queue[str | Exception]) -> Json:
        for _ in range(2):
            try:
                async with asyncio.timeout(SILENCE_TIMEOUT):
                    frame = await frames.get()
            except TimeoutError:
                await socket.send_heartbeat({"op": socket.HEARTBEAT, "d": socket.sequence})
                continue
            if isinstance(frame, str):
                return dict(json.loads(frame))
            code = socket.socket.close_code or 0
            if code in SESSION_ENDED or not isinstance(frame, ReconnectWebSocket):
                self._session = {}
            is_refusal = isinstance(frame, discord.ConnectionClosed)
            raise Unavailable(CLOSE_REASONS.get(code, "The connection was closed."), 60 if is_refusal else None)
        raise Unavailable("The connection stopped answering.")
