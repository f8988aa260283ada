"""The SDK's two transports, with limits, and with the reason when one fails."""

import asyncio
import os
import re
import sys
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import httpx2
from mcp.client.oauth import Challenge, OAuthError
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentd.mcp.models import Launch
from agentd.safety.sandbox import reaper
from agentd.safety.sandbox.reaper import MAX_MESSAGE_BYTES
from agentd.storage import network

EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Refused(httpx2.RequestError):
    """The server turned the request away, so it did not act on it."""


class SessionLost(Refused):
    pass


def was_not_received(error: BaseException) -> bool:
    """Whether the server surely did not act. A failed GET is an attempt to resume a call that it had already begun."""
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return error.request.method == "POST"
    return isinstance(error, Refused | OAuthError)


@asynccontextmanager
async def stdio(launch: Launch, on_stderr: Callable[[bytes], None]) -> AsyncIterator[Any]:
    """`on_stderr` gets an empty chunk once the server and all that it started have ended."""
    launch.cwd.mkdir(mode=0o700, parents=True, exist_ok=True)
    arguments = ["-I", "-S", reaper.__file__, "mcp", str(os.getpid()), *launch.command]
    parameters = StdioServerParameters(
        command=sys.executable, args=arguments, env=network.variables() | launch.env, cwd=launch.cwd
    )
    loop = asyncio.get_running_loop()
    read_end, write_end = os.pipe()

    def read() -> None:
        if not (chunk := os.read(read_end, 65536)):
            loop.remove_reader(read_end)
        on_stderr(chunk)

    loop.add_reader(read_end, read)
    try:
        with os.fdopen(write_end, "w") as stderr:
            async with stdio_client(parameters, stderr) as streams:
                stderr.close()
                yield streams
    finally:
        loop.remove_reader(read_end)
        os.close(read_end)


@asynccontextmanager
async def http(launch: Launch, auth: httpx2.Auth | None) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(30, read=None)  # each call has a limit of its own
    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **launch.headers},
            timeout=timeout,
            auth=auth,
            event_hooks={"response": [partial(_inspect, may_sign_in=bool(auth))]},
            **network.client_options(launch.url),
        ) as client,
        streamable_http_client(
            launch.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _inspect(response: httpx2.Response, may_sign_in: bool = False) -> None:
    request, status = response.request, f"HTTP {response.status_code} {response.reason_phrase}"
    if (encoding := response.headers.pop("content-encoding", "identity").lower()) != "identity":
        if encoding not in ("gzip", "deflate"):
            raise httpx2.ReadError("It compressed its reply unasked, in a way other than gzip or deflate")
        response.stream = _Inflated(response.stream)
    response.stream = _Bounded(response.stream, response.headers.get("content-type", ""))
    if request.method != "POST" or (may_sign_in and Challenge.from_response(response, str(request.url))):
        return
    if response.status_code in (401, 403):
        raise Refused(f"{status}. Check its `headers`")
    # The protocol says 404 for a forgotten session, but the reference server and its many copies say 400.
    if response.status_code in (400, 404) and "mcp-session-id" in request.headers:
        raise SessionLost(status)


class _Inflated(httpx2.AsyncByteStream):
    """Decompresses a little at a time, so that the limits apply before the memory is taken."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
        async for chunk in self.stream:
            try:
                while not inflater.eof and (piece := inflater.decompress(chunk, 65536)):
                    yield piece
                    chunk = inflater.unconsumed_tail
            except zlib.error:
                raise httpx2.ReadError("Its compressed reply is damaged") from None

    async def aclose(self) -> None:
        await self.stream.aclose()


class _Bounded(httpx2.AsyncByteStream):
    """Checks the size of each message before the SDK parses it: of each event, or else of the whole body."""

    def __init__(self, stream: Any, content_type: str) -> None:
        self.stream = stream
        self.has_events = content_type.lower().startswith("text/event-stream")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        message = bytearray()
        async for chunk in self.stream:
            message += chunk
            if len(message) >= MAX_MESSAGE_BYTES:
                _check(message)
            # A blank line ends an event, and may have begun in the chunk before.
            while self.has_events and (end := EVENT_END.search(message, max(0, len(message) - len(chunk) - 3))):
                _check(message[: end.start()])
                del message[: end.end()]
            yield chunk
        _check(message)

    async def aclose(self) -> None:
        await self.stream.aclose()


def _check(message: bytearray) -> None:
    if error := reaper.size_error(bytes(message)):
        raise httpx2.ReadError(error)
