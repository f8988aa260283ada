"""Calls the servers from ordinary threads. The SDK and its event loop start with the first request."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from agentd.durable import Context
from agentd.errors import UserError
from agentd.mcp.models import Server
from agentd.mcp.results import ToolInfo, ToolResult
from agentd.mcp.store import Servers

if TYPE_CHECKING:
    from agentd.mcp.connection import Connections

T = TypeVar("T")


class McpService:
    def __init__(self, servers: Servers) -> None:
        self.servers = servers
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, Connections] | None = None

    def call(self, server: Server, tool: str, arguments: dict[str, Any], ctx: Context | None = None) -> ToolResult:
        return self._run(lambda connections: connections.call(server, tool, arguments), ctx)

    def tools(
        self, servers: Sequence[Server], timeout: float | None = None, ctx: Context | None = None
    ) -> tuple[list[ToolInfo], list[str]]:
        """The tools of those that answer, and why the others did not. A slow one goes on starting."""
        offers: list[ToolInfo] = []
        failures: list[str] = []

        async def ask(connections: "Connections", server: Server) -> None:
            try:
                offers.extend(await asyncio.wait_for(connections.tools(server), timeout))
            except UserError as error:
                failures.append(str(error))
            except TimeoutError:
                failures.append(f"The MCP server {server.name} has not answered yet. It may still be starting.")

        async def ask_all(connections: "Connections") -> None:
            await asyncio.gather(*(ask(connections, server) for server in servers))

        self._run(ask_all, ctx)
        return sorted(offers, key=lambda offer: offer.server), sorted(failures)

    def close(self) -> None:
        if self._running:
            self._run(lambda connections: connections.close(), None)

    def _run(self, work: Callable[["Connections"], Coroutine[Any, Any, T]], ctx: Context | None) -> T:
        with self._lock:
            if not self._running:
                from agentd.mcp.connection import Connections

                self._running = asyncio.new_event_loop(), Connections(self.servers)
                # This thread must never end: the kernel would signal the servers it started as if their parent died.
                threading.Thread(target=self._running[0].run_forever, daemon=True, name="mcp").start()
        loop, connections = self._running
        if ctx:
            ctx.check()  # the import is slow, and a call that was stopped meanwhile must not be sent
        future = asyncio.run_coroutine_threadsafe(work(connections), loop)
        with ctx.interruptible(future.cancel) if ctx else nullcontext():
            return future.result()
