"""What every page shares: its address, its template and its frame."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from pydantic import RootModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from agentd.errors import UserError
from agentd.service.app import App
from agentd.service.status import faults
from agentd.web.console import filters
from agentd.web.requests import read_json
from agentd.web.store import Sessions

Fields = RootModel[dict[str, str]]
Query = TypeVar("Query", bound=Callable[..., dict[str, Any]])
Action = TypeVar("Action", bound=Callable[..., "Done"])


@dataclass(frozen=True)
class Done:
    say: str = ""
    go: str | None = None  # by default the page is loaded again


class Site:
    """A page or an action is a function whose parameters, all text, are the fields of the query or the form."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.sessions = Sessions(app)
        self.routes: list[Route] = []
        self.templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.templates.filters |= filters.for_zone(app.settings.zone)
        self.templates.globals |= {"url": self.url, "settings": app.settings, "zone": app.settings.timezone}

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return self.sessions.base + (f"{path}?{given}" if given else path)

    def page(self, path: str, template: str, section: str) -> Callable[[Query], Query]:
        def add(query: Query) -> Query:
            def show(request: Request) -> Response:
                frame: dict[str, Any] = {"section": section, "faults": faults(self.app)}
                frame["questions"] = self.app.policy.approvals.pending()
                return self.respond(template, 200, **frame | query(**_arguments(query, request.query_params)))

            self.routes.append(Route(path, show))
            return query

        return add

    def action(self, path: str) -> Callable[[Action], Action]:
        def add(act: Action) -> Action:
            async def post(request: Request) -> Response:
                arguments = _arguments(act, (await read_json(request, Fields)).root)
                return JSONResponse(vars(await asyncio.to_thread(act, **arguments)))

            self.routes.append(Route(path, post, methods=["POST"]))
            return act

        return add

    def respond(self, template: str, status: int, /, **values: Any) -> Response:
        return HTMLResponse(self.templates.get_template(template).render(values).encode(errors="replace"), status)


def parsed(text: str, name: str, kind: type[float] = int, default: float = 0, most: float = 1e11) -> Any:
    try:
        if 0 <= (value := kind(text) if text else default) <= most:
            return value
    except ValueError:
        pass
    raise UserError(f"`{name}` must be a number from 0 to {most:,.0f}.")


def _arguments(function: Callable[..., Any], given: Mapping[str, str]) -> dict[str, str]:
    wanted = inspect.signature(function).parameters
    for name, parameter in wanted.items():
        if name not in given and parameter.default is parameter.empty:
            raise UserError(f"The field `{name}` is missing.")
    return {name: given[name] for name in wanted if name in given}
