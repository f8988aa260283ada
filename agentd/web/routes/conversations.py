import asyncio
import json
import math
import re
from collections.abc import AsyncIterator

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from agentd.durable import new_id
from agentd.errors import UserError
from agentd.loop.intake import Incoming, conversation_named, receive, time_of
from agentd.loop.live import Live
from agentd.loop.store.feed import position
from agentd.service.app import App
from agentd.web.requests import number, read_json


class Posted(BaseModel, coerce_numbers_to_str=True):
    text: str
    id: str | None = Field(None, max_length=200)
    seen: str = ""  # the cursor of the newest event that the sender had been shown
    script: bool = False  # no person reads the reply, so there is no welcome


def routes(app: App) -> list[Route]:
    def name_in(request: Request) -> str:
        return conversation_named(app, request.path_params["name"])

    async def post(request: Request) -> Response:
        posted = await read_json(request, Posted)
        # A person who does not say what they have seen may have seen everything.
        as_of = time_of(posted.seen) or (None if posted.script else math.inf)
        message = Incoming(name_in(request), posted.text, posted.id or new_id(), as_of=as_of)
        receipt = await asyncio.to_thread(receive, app, message)
        return JSONResponse({"id": receipt.id, "cursor": receipt.cursor, "reply": receipt.reply}, 202)

    def messages(request: Request) -> Response:
        name = name_in(request)
        cursor = app.feed.cursor(name)
        found = app.feed.messages(name, number(request, "limit", 200, 100_000))
        # A message that came in between the two reads must not be sent again as an event.
        cursor = max([cursor, *(message["cursor"] for message in found[-1:])], key=position)
        return JSONResponse({"messages": found, "cursor": cursor})

    async def events(request: Request) -> Response:
        name = name_in(request)
        cursor = request.headers.get("last-event-id") or request.query_params.get("after")
        if cursor and not re.fullmatch(r"[0-9]{1,18}(-[0-9]{1,18})?", cursor):
            raise UserError("Last-Event-ID is not the id of an event.")
        stream = _stream(app.live, name, cursor or await asyncio.to_thread(app.feed.cursor, name))
        return StreamingResponse(stream, media_type="text/event-stream", headers={"Cache-Control": "no-store"})

    return [
        Route("/api/conversations/{name:path}/messages", post, methods=["POST"]),
        Route("/api/conversations/{name:path}/messages", messages),
        Route("/api/conversations/{name:path}/events", events),
    ]


async def _stream(live: Live, conversation: str, cursor: str) -> AsyncIterator[str]:
    yield ": open\n\n"
    async for event in live.follow(conversation, cursor):
        if not event:
            yield ": still here\n\n"
            continue
        id = f"id: {event['cursor']}\n" if "cursor" in event else ""
        yield f"{id}event: {event['type']}\ndata: {json.dumps(event)}\n\n"
