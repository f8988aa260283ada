"""mcp_search and mcp_call: two tools stand for all those of the owner's MCP servers."""

import base64
import json
from functools import partial
from itertools import groupby
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.acting import MAX_RESULT_LENGTH
from agentd.loop.core import Core
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.mcp.answers import Answer, Failure
from agentd.mcp.hub import Hub
from agentd.mcp.servers import Servers
from agentd.safety.access import Permission

SEARCH_SECONDS = 20
MAX_FOUND, MAX_MEDIA = 5, 8
MAX_DESCRIPTION_LENGTH, MAX_NAMES_LENGTH = 2000, 2000


class Search(Arguments):
    """Find tools of the owner's MCP servers by keywords or name. Gives their argument schemas."""

    query: str
    server: str | None = None


class Call(Arguments):
    """Call a tool that mcp_search found."""

    server: str
    tool: str
    arguments: dict[str, Any] = Field(default_factory=dict)


def hub(core: Core) -> Hub:
    return Hub(Servers(core.home, core.secrets))


def tools(core: Core) -> list[Tool[Any]]:
    def offered(scope: Scope) -> bool:
        return bool(core.part(hub).servers.active())

    return [
        Tool("mcp_search", Search, partial(search, core), "read", offered=offered),
        # A job, so that a slow call goes on in the background when the owner writes again.
        Tool("mcp_call", Call, partial(call, core), "job", permissions=partial(needs, core), offered=offered),
    ]


def search(core: Core, context: ToolContext, arguments: Search) -> Output:
    from agentd.mcp.search import rank

    servers = core.part(hub).servers
    asked = [servers.find(arguments.server)] if arguments.server else list(servers.active().values())
    offers, failures = core.part(hub).tools(asked, SEARCH_SECONDS, context.ctx)
    found = rank(offers, arguments.query)[:MAX_FOUND]
    parts = [
        f"server: {offer.server}\ntool: {offer.tool}\n{clip(offer.description, MAX_DESCRIPTION_LENGTH)}\n"
        f"arguments: {json.dumps(offer.schema, ensure_ascii=False, separators=(',', ':'))}"
        for offer in found
    ] or ["No tool matches."]
    # The names of the rest, since the model's words for a thing may not be the server's.
    for server, others in groupby((offer for offer in offers if offer not in found), lambda offer: offer.server):
        parts.append(f"Other tools of {server}: {clip(', '.join(offer.tool for offer in others), MAX_NAMES_LENGTH)}")
    return Output("\n\n".join(parts + failures), error=bool(failures and not offers), outside=True)


def needs(core: Core, scope: Scope, arguments: Call) -> list[Permission]:
    if (server := core.part(hub).servers.find(arguments.server)).reads_only(arguments.tool):
        return []
    name = f"{server.name}/{arguments.tool}"
    detail = f"{name} {json.dumps(arguments.arguments, ensure_ascii=False)}"
    return [Permission(kind="tool", subject=f"{name}#{server.fingerprint}", detail=detail)]


def call(core: Core, context: ToolContext, arguments: Call) -> Output:
    server = core.part(hub).servers.find(arguments.server)

    def run() -> Output:
        try:
            return _output(core, core.part(hub).call(server, arguments.tool, arguments.arguments, context.ctx))
        except Failure as failure:
            return _output(core, Answer(str(failure), None, True, []))

    return Output.parse(context.ctx.step("call", run, effect=not server.reads_only(arguments.tool)))


def _output(core: Core, answer: Answer) -> Output:
    """Capped here, before the step stores it."""
    lines, media = [answer.text], []
    for data in answer.media[:MAX_MEDIA]:
        try:
            media.append(core.outputs.media(base64.b64decode(data), outside=True))
        except (UserError, ValueError) as error:
            lines.append(f"[A picture or PDF was left out: {error}]")
    if more := answer.media[MAX_MEDIA:]:
        lines.append(f"[{len(more)} more pictures or PDFs were left out.]")
    text, path = core.secrets.redact("\n".join(lines)), None
    if len(text) > MAX_RESULT_LENGTH:
        path = core.outputs.save(text, outside=True)
        text = clip(text, MAX_RESULT_LENGTH - 500, path)
    return Output(text, error=answer.error, outside=True, media=tuple(media), path=path)
