"""MCP servers in the prompt and in `status`, and the calls that functions make."""

from typing import Any

from agentd.durable import Context, Handler, OutcomeUnknown, untyped
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.loop.scope import Scope
from agentd.mcp.tools import hub, tools
from agentd.sidecar.models import MCP_CALL

MAX_FOR_FUNCTIONS_LENGTH = 1_000_000  # characters


def feature(core: Core) -> Feature:
    servers = core.part(hub).servers

    def section(scope: Scope) -> str:
        if not core.features.tools.find(scope, "mcp_search"):
            return ""
        return "\n".join(f"- {name}: {server.description}".rstrip(": ") for name, server in servers.active().items())

    def call(ctx: Context) -> Any:
        function, name, tool = ctx.input["function"], ctx.input["server"], ctx.input["tool"]
        server, arguments = servers.find(name), ctx.input["arguments"] or {}

        def run() -> dict[str, Any]:
            if not server.allows(function, tool):
                fix = f"The owner can run `agentd mcp grant {name} {function} {tool}`."
                raise UserError(f"The function {function} may not call {name}/{tool}. {fix}")
            if not isinstance(arguments, dict):
                raise UserError(f"The arguments for {name}/{tool} must be a dict.")
            answer = core.part(hub).call(server, tool, arguments, ctx)
            # Code would take a clipped result for the whole.
            if max(len(answer.text), len(str(answer.structured))) > MAX_FOR_FUNCTIONS_LENGTH:
                raise UserError(
                    f"{name}/{tool} was called, but its result is over {MAX_FOR_FUNCTIONS_LENGTH:,} characters."
                )
            return {"text": answer.text, "structured": answer.structured, "error": answer.error}

        try:
            return ctx.step("call", run, effect=not server.reads_only(tool))
        except OutcomeUnknown:
            raise UserError(f"A crash interrupted the call of {name}/{tool}, so its outcome is unknown.") from None

    return Feature(
        tools=tools(core),
        runs=[Handler(MCP_CALL, untyped(call))],
        sections={"MCP servers": section},
        problems=servers.problems,
        details=lambda: {"MCP servers": ", ".join(servers.active())},
    )
