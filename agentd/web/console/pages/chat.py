"""The conversation, its live events, and files in both directions."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from agentd.errors import UserError
from agentd.loop.intake import Incoming, conversation_named, receive, store_file, time_of
from agentd.loop.models import work_of
from agentd.loop.store.feed import Event, position, question_of
from agentd.safety.boundary import MAX_FILE_BYTES, Boundary
from agentd.service.app import App
from agentd.web.console.filters import markdown
from agentd.web.console.site import Done, Site, parsed
from agentd.web.requests import read_body

SHOWN, MAX_SHOWN = 50, 5000
NAMES_IN_MENU, NAMES_ON_PAGE = 8, 50
FRAME_INTERVAL = 0.05
ACTIVITY = ("tool", "unfinished")  # the events that are shown between messages
QUIET = {"type": "quiet"}
PICTURES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}


def add(site: Site) -> None:
    app = site.app
    site.templates.tests["picture"] = lambda file: Path(file).suffix.lower() in PICTURES
    site.templates.filters["question"] = question_of
    site.templates.filters["call"] = _call_of
    site.templates.filters["file"] = lambda file: _relative(app, file)

    @site.page("/", "chat.html", "Chat")
    def chat(name: str = "main", last: str = "") -> dict[str, Any]:
        name = conversation_named(app, name)
        limit = parsed(last, "last", most=MAX_SHOWN) or SHOWN
        recent, messages = app.feed.after(name, "0-0"), app.feed.messages(name, limit)
        is_cut = len(messages) == limit
        first = position(messages[0]["cursor"] if is_cut else "0-0")
        failed = {_call_of(event) for event in recent if event["type"] == "tool_failed"}
        activity = [
            event | {"failed": _call_of(event) in failed}
            for event in recent
            if event["type"] in ACTIVITY and position(event["cursor"]) > first
        ]
        events = sorted(messages + activity, key=lambda event: position(event["cursor"]))
        return {
            "name": name,
            "names": list(dict.fromkeys(["main", *app.chats.names(NAMES_IN_MENU)])),
            "events": events,
            "cursor": events[-1]["cursor"] if events else "0-0",
            "more": min(limit * 4, MAX_SHOWN) if is_cut and limit < MAX_SHOWN else 0,
        }

    @site.page("/conversations", "conversations.html", "Chat")
    def conversations(q: str = "", skip: str = "") -> dict[str, Any]:
        names, words, start = dict.fromkeys([*app.chats.names(0), "main"]), q.casefold().split(), parsed(skip, "skip")
        found = [name for name in names if all(word in name.casefold() for word in words)]
        typed, end = " ".join(q.split()), start + NAMES_ON_PAGE
        return {
            "q": typed,
            "found": {name: app.feed.messages(name, 1) for name in found[start:end]},
            "is_new": bool(typed) and typed not in names,
            "older": end if end < len(found) else 0,
        }

    @site.action("/send")
    def send(name: str, text: str, id: str, files: str = "", seen: str = "") -> Done:
        sent = [_file(app, file) for file in files.split("\n") if file]
        receive(app, Incoming(conversation_named(app, name), text, id[:200], files=sent, as_of=time_of(seen)))
        return Done()

    async def upload(request: Request) -> Response:
        if not (content := await read_body(request, MAX_FILE_BYTES)):
            raise UserError("The file is empty.")
        stored = await asyncio.to_thread(store_file, app, request.query_params.get("name", ""), content)
        return JSONResponse({"file": _relative(app, stored)})

    def download(request: Request) -> Response:
        real = _file(app, request.query_params.get("file", ""))
        kind = PICTURES.get(real.suffix.lower())
        # Any other type could be HTML, whose scripts would run with the console's rights.
        headers = {} if kind else {"Content-Disposition": "attachment"}
        return Response(Boundary.around(app.home).read(real), 200, headers, kind or "application/octet-stream")

    def events(request: Request) -> Response:
        name, cursor = request.query_params.get("name", ""), request.query_params.get("after", "")
        if not re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", cursor):
            raise UserError("`after` is not the id of an event.")
        return StreamingResponse(_stream(site, request, name, cursor), media_type="text/event-stream")

    site.routes += [Route("/upload", upload, methods=["POST"]), Route("/download", download), Route("/events", events)]


async def _stream(site: Site, request: Request, name: str, cursor: str) -> AsyncIterator[str]:
    app, template = site.app, site.templates.get_template("event.html")

    def with_state(event: Event, draft: str) -> str:
        ended = event["run"] if event["type"] == "done" else None
        state = {
            "busy": any(run.id != ended for run in app.engine.members(work_of(name))),
            "questions": [question.id for question in app.policy.approvals.pending()],
            "html": template.render(event=event) if event["type"] in ("message", *ACTIVITY) else "",
            "failed": _call_of(event) if event["type"] == "tool_failed" else "",
        }
        return _data(draft, **state, **{field: event.get(field) for field in ("cursor", "question", "answer")})

    yield await asyncio.to_thread(with_state, QUIET, draft := app.live.draft(name).text)
    async for event in app.live.follow(name, cursor):
        sent, draft = draft, app.live.draft(name).text
        if not (event and event["type"] == "delta"):
            if not await asyncio.to_thread(site.sessions.admits, request):
                return
            yield await asyncio.to_thread(with_state, event or QUIET, draft)
        elif draft and draft != sent:
            yield await asyncio.to_thread(_data, draft)
            # Each frame renders the whole draft, so a longer one gets fewer.
            await asyncio.sleep(FRAME_INTERVAL * (1 + len(draft) / 5000))


def _data(draft: str, **fields: Any) -> str:
    html = markdown.__wrapped__(draft)  # past the cache, since no draft is shown twice
    return f"data: {json.dumps({'draft': html, **fields})}\n\n"


def _call_of(event: Event) -> str:
    return f"{event['run']} {event.get('call', '')}"


def _relative(app: App, file: str | Path) -> str:
    return str(file).removeprefix(f"{app.home.root}/")


def _file(app: App, relative: str) -> Path:
    """The path of a file that was sent to or from a chat."""
    if relative.isprintable():
        real = (app.home.root / relative).resolve()
        if any(map(real.is_relative_to, (app.home.inbox, app.home.outputs))) and real.is_file():
            return real
    raise HTTPException(404, "That file is no longer there.")
