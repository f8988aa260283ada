from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.errors import UserError
from agentd.memory.store import MAX_RESULTS
from agentd.service.app import App
from agentd.web.requests import number

INDEX_TIMEOUT = 25  # seconds that a request waits for the index


def routes(app: App) -> list[Route]:
    def parameter(request: Request, name: str) -> str:
        if name not in request.query_params:
            raise UserError(f"The parameter `{name}` is missing.")
        return request.query_params[name]

    def search(request: Request) -> Response:
        limit = number(request, "limit", 10, MAX_RESULTS)
        found = app.memory.search(parameter(request, "q"), limit, timeout=INDEX_TIMEOUT)
        return JSONResponse({"results": found.results(), "complete": found.complete})

    def context(request: Request) -> Response:
        found = app.memory.around(parameter(request, "source"), timeout=INDEX_TIMEOUT)
        return JSONResponse({"results": found.results(), "complete": found.complete})

    return [Route("/api/memory/search", search), Route("/api/memory/context", context)]
