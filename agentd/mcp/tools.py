"""mcp_search and mcp_call: two tools stand for all those of the owner's MCP servers."""

import base64
import json
from functools import partial
from itertools import groupby
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.acting import MAX_RESULT_LENGTH
from agentd.loop.outputs import Outputs, clip
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.mcp.results import ServerError, ToolResult
from agentd.mcp.service import McpService
from agentd.safety.access import Permission

SEARCH_TIMEOUT = 20
MAX_FOUND, MAX_MEDIA = 5, 8
MAX_DESCRIPTION_LENGTH, MAX_NAMES_LENGTH, MAX_INSTRUCTIONS_LENGTH = 2000, 2000, 2000


class Search(Arguments):
    """Find tools of the owner's MCP servers by keywords or name. Gives their argument schemas."""

    query: str
    server: str | None = None


class Call(Arguments):
    """Call a tool that mcp_search found."""

    server: str
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)


def tools(mcp: McpService, outputs: Outputs) -> list[Tool[Any]]:
    def offered(scope: Scope) -> bool:
        return bool(mcp.servers.active())

    return [
        Tool("mcp_search", Search, partial(search, mcp), "read", offered=offered),
        # A job, so that a slow call goes on in the background when the owner writes again.
        Tool(
            "mcp_call", Call, partial(call, mcp, outputs), "job", permissions=partial(permissions, mcp), offered=offered
        ),
    ]


def search(mcp: McpService, context: ToolContext, arguments: Search) -> Output:
    from agentd.mcp.search import rank

    servers = mcp.servers
    asked = [servers.find(arguments.server)] if arguments.server else list(servers.active().values())
    offers, failures = mcp.tools(asked, SEARCH_TIMEOUT, context.ctx)
    found = rank(offers, arguments.query)[:MAX_FOUND]
    parts = [
        f"server: {offer.server}\ntool: {offer.tool}\n{clip(offer.description, MAX_DESCRIPTION_LENGTH)}\n"
        f"arguments: {json.dumps(offer.schema, ensure_ascii=False, separators=(',', ':'))}"
        for offer in found
    ] or ["No tool matches."]
    # Here and not in the system prompt, because they are a stranger's words.
    for server, text in {offer.server: offer.instructions for offer in found if offer.instructions}.items():
        parts.append(f"What {server} says of its tools: {clip(text, MAX_INSTRUCTIONS_LENGTH)}")
    # The names of the rest, since the model's words for a thing may not be the server's.
    for server, others in groupby((offer for offer in offers if offer not in found), lambda offer: offer.server):
        parts.append(f"Other tools of {server}: {clip(', '.join(offer.tool for offer in others), MAX_NAMES_LENGTH)}")
    return Output("\n\n".join(parts + failures), error=bool(failures and not offers), outside=True)


def permissions(mcp: McpService, scope: Scope, arguments: Call) -> list[Permission]:
    if (server := mcp.servers.find(arguments.server)).reads_only(arguments.tool):
        return []
    name = f"{server.name}/{arguments.tool}"
    detail = f"{name} {json.dumps(arguments.arguments, ensure_ascii=False)}"
    return [Permission(kind="tool", subject=f"{name}#{server.fingerprint}", detail=detail)]


def call(mcp: McpService, outputs: Outputs, context: ToolContext, arguments: Call) -> Output:
    server = mcp.servers.find(arguments.server)

    def run() -> Output:
        try:
            return _output(mcp, outputs, mcp.call(server, arguments.tool, arguments.arguments, context.ctx))
        except ServerError as failure:
            return _output(mcp, outputs, ToolResult(str(failure), None, True, []))

    return Output.parse(context.ctx.step("call", run, effect=not server.reads_only(arguments.tool)))


def _output(mcp: McpService, outputs: Outputs, result: ToolResult) -> Output:
    """A long result is saved to a file and clipped here, so that the step stores little."""
    lines, media = [result.text], []
    for data in result.media[:MAX_MEDIA]:
        try:
            media.append(outputs.media(base64.b64decode(data), outside=True))
        except (UserError, ValueError) as error:
            lines.append(f"[A picture or PDF was left out: {error}]")
    if more := result.media[MAX_MEDIA:]:
        lines.append(f"[{len(more)} more pictures or PDFs were left out.]")
    text, path = mcp.servers.secrets.redact("\n".join(lines)), None
    if len(text) > MAX_RESULT_LENGTH:
        path = outputs.save(text, outside=True)
        text = clip(text, MAX_RESULT_LENGTH - 500, path)
    return Output(text, error=result.error, outside=True, media=tuple(media), path=path)
