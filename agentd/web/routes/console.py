"""The console's routes. Its modules load on the first visit, so a daemon that nobody looks at stays small."""

import asyncio

from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentd.service.app import App
from agentd.web.auth import OwnerOnly
from agentd.web.store import Sessions


class Console:
    def __init__(self, app: App) -> None:
        self.app = app
        self._application: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._application = self._application or await asyncio.to_thread(self._load)
        await self._application(scope, receive, send)

    def _load(self) -> ASGIApp:
        from agentd.web.console.application import application

        return application(self.app)


def routes(app: App) -> list[BaseRoute]:
    def link(_: Request) -> Response:
        return JSONResponse({"path": f"/console#{Sessions(app).ticket()}"})

    console = Console(app)
    return [
        Route("/api/console/link", link, methods=["POST"], middleware=[Middleware(OwnerOnly, token=app.token)]),
        *(Route(path, console) for path in ("/", "/console", "/console/{rest:path}")),
    ]
