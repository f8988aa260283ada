"""The SDK's two transports, with limits, and with the reason when one fails."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentd.mcp.models import Launch
from agentd.safety import reaper
from agentd.safety.reaper import MAX_MESSAGE_BYTES
from agentd.storage import network


class Refused(httpx2.RequestError):
    """The server turned the request away, so it did not act on it."""


class SessionLost(Refused):
    pass


def was_not_received(error: BaseException) -> bool:
    """Whether the server surely did not act. A failed GET is an attempt to resume a call that it had already begun."""
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return error.request.method == "POST"
    return isinstance(error, Refused)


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
async def http(launch: Launch) -> AsyncIterator[Any]:
    timeout = httpx2.Timeout(30, read=None)  # each call has a limit of its own
    async with (
        httpx2.AsyncClient(
            headers=launch.headers,
            timeout=timeout,
            event_hooks={"response": [_inspect]},
            **network.client_options(launch.url),
        ) as client,
        streamable_http_client(
            launch.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


async def _inspect(response: httpx2.Response) -> None:
    request, status = response.request, f"HTTP {response.status_code} {response.reason_phrase}"
    if request.method != "POST":
        return
    if response.status_code in (401, 403):
        raise Refused(f"{status}. Check its `headers`")
    # The protocol says 404 for a forgotten session, but the reference server and its many copies say 400.
    if response.status_code in (400, 404) and "mcp-session-id" in request.headers:
        raise SessionLost(status)
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    """The SDK limits the size of an event, but not of a plain body."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self.stream:
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"It sent a message of more than {MAX_MESSAGE_BYTES // 10**6} MB")
            yield chunk

    async def aclose(self) -> None:
        await self.stream.aclose()
