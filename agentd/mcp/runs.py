"""The calls that functions make with `ctx.mcp`."""

from dataclasses import dataclass
from typing import Any

from agentd.durable import Context, Kind, OutcomeUnknown
from agentd.errors import UserError
from agentd.mcp.service import McpService

MAX_RESULT_LENGTH = 1_000_000  # characters


@dataclass(frozen=True)
class McpCall:
    function: str
    server: str
    tool: str
    arguments: dict[str, Any]


MCP_CALL = Kind("mcp-call", McpCall, dict[str, Any], quiet=True)


def call_for_function(mcp: McpService, ctx: Context, input: McpCall) -> dict[str, Any]:
    function, name, tool = input.function, input.server, input.tool
    server, arguments = mcp.servers.find(name), input.arguments

    def call() -> dict[str, Any]:
        if not server.allows(function, tool):
            fix = f"The owner can run `agentd mcp grant {name} {function} {tool}`."
            raise UserError(f"The function {function} may not call {name}/{tool}. {fix}")
        result = mcp.call(server, tool, arguments, ctx)
        # An error, because a function could not tell a clipped result from a whole one.
        if max(len(result.text), len(str(result.structured))) > MAX_RESULT_LENGTH:
            raise UserError(f"{name}/{tool} was called, but its result is over {MAX_RESULT_LENGTH:,} characters.")
        return {"text": result.text, "structured": result.structured, "error": result.error}

    try:
        return dict(ctx.step("call", call, effect=not server.reads_only(tool)))
    except OutcomeUnknown as cut:
        raise UserError(f"{cut.cause} interrupted the call of {name}/{tool}, so its outcome is unknown.") from None
