"""The HTTP application: the list of routes, behind one check and one way of reporting errors."""

import socket
from collections.abc import Awaitable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount

from agentd.service.app import App
from agentd.web.auth import OwnerOnly
from agentd.web.failures import EXPECTED, failure, refusal
from agentd.web.routes import console, conversations, goals, health, hooks, memory, metrics, openai, status
from agentd.web.serving import Server

PUBLIC = (console, health, hooks)  # these check their callers themselves
PRIVATE = (conversations, goals, memory, metrics, openai, status)  # these need the token


def serve(app: App, listener: socket.socket) -> Awaitable[None]:
    return Server(application(app)).serve([listener])


def application(app: App) -> Starlette:
    public: list[BaseRoute] = [route for module in PUBLIC for route in module.routes(app)]
    private: list[BaseRoute] = [route for module in PRIVATE for route in module.routes(app)]

    async def report(request: Request, error: Exception) -> Response:
        return refusal(request.scope["path"], *failure(app, error))

    guarded = Mount("", routes=private, middleware=[Middleware(OwnerOnly, token=app.token)])
    return Starlette(routes=[*public, guarded], exception_handlers=dict.fromkeys(EXPECTED, report))
