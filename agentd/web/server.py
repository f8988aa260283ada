"""The HTTP application: every module of `routes`, behind one check and one way of reporting errors."""

import pkgutil
from importlib import import_module

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount

from agentd.service.app import App
from agentd.web import routes
from agentd.web.auth import OwnerOnly
from agentd.web.failures import EXPECTED, failure, refusal

MODULES = [import_module(f"{routes.__name__}.{module.name}") for module in pkgutil.iter_modules(routes.__path__)]


def application(app: App) -> Starlette:
    public: list[BaseRoute] = []
    private: list[BaseRoute] = []
    for module in MODULES:
        (public if getattr(module, "PUBLIC", False) else private).extend(module.routes(app))

    async def report(request: Request, error: Exception) -> Response:
        return refusal(request.scope["path"], *failure(app, error))

    guarded = Mount("", routes=private, middleware=[Middleware(OwnerOnly, token=app.token)])
    return Starlette(routes=[*public, guarded], exception_handlers=dict.fromkeys(EXPECTED, report))
