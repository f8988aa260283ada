"""MCP servers in the prompt and in `status`, and the calls that functions make."""

from functools import partial

from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.loop.scope import Scope
from agentd.mcp.runs import MCP_CALL, call_for_function
from agentd.mcp.service import McpService
from agentd.mcp.tools import tools


def feature(core: Core, mcp: McpService) -> Feature:
    servers = mcp.servers

    def section(scope: Scope) -> str:
        if not core.features.tools.find(scope, "mcp_search"):
            return ""
        return "\n".join(f"- {name}: {server.description}".rstrip(": ") for name, server in servers.active().items())

    return Feature(
        tools=tools(mcp, core.outputs),
        runs=[Handler(MCP_CALL, partial(call_for_function, mcp))],
        sections={"MCP servers": section},
        problems=servers.problems,
        details=lambda: {"MCP servers": ", ".join(servers.active())},
    )
