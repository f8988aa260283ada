"""Connections to servers: started on demand and ended when idle. All of this runs on the service's event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib import metadata
from typing import Any, TypeVar

from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND, Implementation

from agentd.errors import UserError, explain
from agentd.mcp import transports
from agentd.mcp.models import Launch, Server
from agentd.mcp.oauth import Authorization
from agentd.mcp.results import ServerError, ToolInfo, ToolResult
from agentd.mcp.store import Servers, sign_in_name

T = TypeVar("T")
IDLE_TIMEOUT = 3600
CHECK_INTERVAL = 1  # seconds between checks of whether a connection is idle or its entry has changed
MAX_TOOLS, MAX_PAGES = 5000, 1000
MAX_ERROR_LENGTH = 600


class Connections:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self.newest: dict[str, Connection] = {}
        self.tasks: set[asyncio.Task[None]] = set()

    async def call(self, server: Server, tool: str, arguments: dict[str, Any]) -> ToolResult:
        async def call(client: Client) -> ToolResult:
            result = await client.call_tool(tool, arguments)
            self.servers.sign_ins.resume(sign_in_name(server.name))
            return ToolResult.parse(result.model_dump(mode="json", exclude={"meta"}))

        warning = "" if server.reads_only(tool) else " The call's outcome is unknown. Check before you repeat it."
        return await self._request(server, call, warning)

    async def tools(self, server: Server) -> list[ToolInfo]:
        """Asked for each time, so a list that changes is never out of date."""

        async def walk(client: Client) -> list[ToolInfo]:
            found: dict[str, ToolInfo] = {}
            cursor = None
            for _ in range(MAX_PAGES if client.server_capabilities.tools else 0):
                page = await client.list_tools(cursor=cursor)
                for tool in page.tools:
                    about = tool.description or "", tool.input_schema, client.instructions or ""
                    found[tool.name] = ToolInfo(server.name, tool.name, *about)
                if not (cursor := page.next_cursor) or len(found) > MAX_TOOLS:
                    break
            if cursor or len(found) > MAX_TOOLS:
                raise ServerError(f"The MCP server {server.name} lists over {MAX_TOOLS} tools or {MAX_PAGES} pages.")
            return list(found.values())

        return await self._request(server, walk)

    async def _request(
        self, server: Server, work: Callable[[Client], Awaitable[T]], warning: str = "", is_first: bool = True
    ) -> T:
        connection = self._connection(server)
        async with connection.use() as client:
            try:
                async with asyncio.timeout(server.timeout):
                    return await work(client)
            except ServerError:
                raise
            except Exception as error:
                cause = _root_cause(error)
                if isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError):
                    # Any other code may come after the work was done, as from a proxy that timed out.
                    warning = "" if cause.code in (INVALID_PARAMS, METHOD_NOT_FOUND) else warning
                    raise ServerError(
                        f"The MCP server {server.name} answered with an error: “{cause}”{warning}"
                    ) from None
                connection.retire()
        if is_first and isinstance(cause, transports.SessionLost):
            return await self._request(server, work, warning, is_first=False)
        if transports.was_not_received(cause):
            warning = ""
        raise ServerError(f"The MCP server {server.name} failed: {connection.describe(cause, server)}{warning}")

    def _connection(self, server: Server) -> "Connection":
        launch, old = self.servers.launch(server), self.newest.get(server.name)
        if old and not old.retired and old.launch == launch:
            return old
        new = self.newest[server.name] = Connection(self.servers, server, launch, old)
        self.tasks.add(new.task)
        new.task.add_done_callback(self.tasks.discard)
        return new

    async def close(self) -> None:
        for connection in self.newest.values():
            connection.retire()
        await asyncio.gather(*self.tasks)


class Connection:
    def __init__(self, servers: Servers, server: Server, launch: Launch, old: "Connection | None") -> None:
        self.servers = servers
        self.launch = launch
        self.retired = False  # it takes no more requests, and ends after those that it has
        self._users = 0
        self._used = time.monotonic()
        self._stderr = b""
        self._unneeded = asyncio.Event()
        self._started = asyncio.Event()
        self._client: Client | None = None
        self._failure = ""
        if old:
            old.retire()
        # Two copies at once may fight over a port or a file, so wait for the old one if it is about to end.
        before = old.task if old and not old._users else None
        self.task: asyncio.Task[None] = asyncio.create_task(self._run(server, before))

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._started.wait()
            if not self._client:
                raise ServerError(self._failure)
            yield self._client
        finally:
            self._users -= 1
            self._used = time.monotonic()
            if self.retired:
                self.retire()

    def retire(self) -> None:
        self.retired = True
        if not self._users:
            self._unneeded.set()

    async def _run(self, server: Server, before: "asyncio.Task[None] | None") -> None:
        if before:
            await before
        identity = Implementation(name="agentd", version=metadata.version("agentd"))
        try:
            if self.launch.url:
                auth = await Authorization(self.servers, server.name, self.launch).auth() if server.uses_oauth else None
                transport = transports.http(self.launch, auth)
            else:
                transport = transports.stdio(self.launch, self._on_stderr)
            # The call has happened even if its result breaks the tool's schema, so the result is passed on.
            client = Client(transport, client_info=identity, cache=None, validate_tool_results=False)
            async with asyncio.timeout(server.timeout) as starting, client:
                starting.reschedule(None)
                self._client = client
                self.servers.record_start(server.name, None)
                self._started.set()
                await self._keep_open(server.name)
        except Exception as error:
            if not self._client:
                self._failure = (
                    f"The MCP server {server.name} did not start: {self.describe(_root_cause(error), server)}"
                )
                self.servers.record_start(server.name, self._failure)
        finally:
            self.retired = True
            self._started.set()

    async def _keep_open(self, name: str) -> None:
        while not self._unneeded.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._unneeded.wait(), CHECK_INTERVAL)
            try:
                is_wanted = self.servers.launch(self.servers.find(name)) == self.launch
            except UserError:
                is_wanted = False
            if not is_wanted or (not self._users and time.monotonic() - self._used > IDLE_TIMEOUT):
                self.retire()

    def _on_stderr(self, stderr: bytes) -> None:
        # More is kept than is shown, so that no secret is cut in two before it is redacted.
        self._stderr = (self._stderr + stderr)[-20 * MAX_ERROR_LENGTH :]
        if not stderr:
            self.retire()

    def describe(self, cause: BaseException, server: Server) -> str:
        if isinstance(cause, TimeoutError):
            reason = f"no answer came within {server.timeout:g} s"
        elif isinstance(cause, OAuthError):
            reason = Authorization(self.servers, server.name, self.launch).explain(cause)
        elif isinstance(cause, ConnectionClosedError):
            reason = "the connection closed" if self.launch.url else "its process ended"
        else:
            reason = str(cause) if isinstance(cause, transports.Refused | MCPError) else explain(cause)
        redact = self.servers.secrets.redact
        stderr = " ".join(redact(self._stderr.decode(errors="replace")).split())[-MAX_ERROR_LENGTH:]
        reason = " ".join(redact(reason).split())[:MAX_ERROR_LENGTH].rstrip(".")
        return f"{reason}. Its last output: “{stderr}”" if stderr else f"{reason}."


def _root_cause(error: BaseException) -> BaseException:
    """The error inside the SDK's exception groups and its wrapper for network errors."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error
