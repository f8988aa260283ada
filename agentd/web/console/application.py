"""The console as one application: signing in, the session check, and the pages."""

import asyncio
from pathlib import Path

from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentd.service.app import App
from agentd.web.auth import is_same_origin
from agentd.web.console.pages import access, accounts, chat, functions, goals, memory, notices, overview, runs, spending
from agentd.web.console.site import Site
from agentd.web.failures import EXPECTED, failure
from agentd.web.requests import read_json
from agentd.web.store import SESSION_TTL, Sessions

OWN = "script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'"
HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; {OWN}; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
SIGNED_OUT = "This browser is not signed in. Run `agentd console` for a new link."


class SignIn(BaseModel):
    ticket: str


class SignedInOnly:
    def __init__(self, app: ASGIApp, sessions: Sessions) -> None:
        self.app = app
        self.sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        _require_same_origin(request := Request(scope))
        if not await asyncio.to_thread(self.sessions.admits, request):
            raise HTTPException(401, SIGNED_OUT)
        scope["signed_in"] = True
        await self.app(scope, receive, send)


def application(app: App) -> ASGIApp:
    site = Site(app)
    sessions = site.sessions
    for module in (chat, overview, runs, goals, functions, memory, spending, access, accounts, notices):
        module.add(site)

    def signed_out(_: Request) -> Response:
        raise HTTPException(401, SIGNED_OUT)

    async def enter(request: Request) -> Response:
        _require_same_origin(request)
        ticket = (await read_json(request, SignIn, 1000)).ticket
        if not (session := await asyncio.to_thread(sessions.open, ticket, request.headers.get("host", ""))):
            raise HTTPException(401, "That link has been used or has expired.")
        response = JSONResponse({"go": site.url("/")})
        is_secure = request.headers["origin"].startswith("https:")
        response.set_cookie(
            sessions.cookie,
            session,
            SESSION_TTL,
            path=sessions.base,
            secure=is_secure,
            httponly=True,
            samesite="strict",
        )
        return response

    def leave(request: Request) -> Response:
        sessions.close(request)
        response = JSONResponse({"go": "/console#out"})
        response.delete_cookie(sessions.cookie, sessions.base)
        return response

    def report(request: Request, error: Exception) -> Response:
        status, text = failure(app, error)
        if request.method == "POST":
            return JSONResponse({"error": text}, status)
        if request.scope.get("signed_in"):
            return site.respond("error.html", status, text=text, section="")
        # The visitor is not signed in, so the page must not show the console's secret path.
        return site.respond("sign_in.html", status, text=text if status not in (401, 404) else "")

    inside = [*site.routes, Route("/leave", leave, methods=["POST"])]
    routes = [
        Route("/", signed_out),
        Route("/console", signed_out),
        Route("/console/enter", enter, methods=["POST"]),
        Mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        Mount(sessions.base, routes=inside, middleware=[Middleware(SignedInOnly, sessions=sessions)]),
    ]
    return _with_headers(Starlette(routes=routes, exception_handlers=dict.fromkeys(EXPECTED, report)))


def _require_same_origin(request: Request) -> None:
    if not is_same_origin(request):
        raise HTTPException(403, "Another site cannot open or use the console. Enter its address yourself.")


def _with_headers(inner: ASGIApp) -> ASGIApp:
    async def outer(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                (headers := MutableHeaders(scope=message)).update(HEADERS)
                if scope["path"].startswith("/console/static/"):
                    headers["Cache-Control"] = "no-cache"
            await send(message)

        await inner(scope, receive, marked)

    return outer
