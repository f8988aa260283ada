"""The HTTP application: every module of `routes`, behind one check and one way of reporting errors."""

import pkgutil
from importlib import import_module

from redis import RedisError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount

from agentd.app import App
from agentd.channels.intake import TooLong
from agentd.errors import Problem, explain
from agentd.web import routes
from agentd.web.auth import OwnerOnly
from agentd.web.status import redis_fault

MODULES = [import_module(f"{routes.__name__}.{module.name}") for module in pkgutil.iter_modules(routes.__path__)]


def application(app: App) -> Starlette:
    public: list[BaseRoute] = []
    private: list[BaseRoute] = []
    for module in MODULES:
        (public if getattr(module, "PUBLIC", False) else private).extend(module.routes(app))

    async def report(_: Request, error: Exception) -> Response:
        match error:
            case HTTPException():
                status, text = error.status_code, error.detail
            case RedisError():
                status, text = 503, f"{redis_fault(app, error)} Nothing was stored."
            case OSError():
                status, text = 507, explain(error)
            case _:
                status, text = 413 if isinstance(error, TooLong) else 400, explain(error)
        return JSONResponse({"error": app.secrets.redact(text)}, status)

    guarded = Mount("", routes=private, middleware=[Middleware(OwnerOnly, token=app.token)])
    expected = HTTPException, Problem, RedisError, OSError, ClientDisconnect
    return Starlette(routes=[*public, guarded], exception_handlers=dict.fromkeys(expected, report))
