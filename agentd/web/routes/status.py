from starlette.responses import JSONResponse
from starlette.routing import Route

from agentd.service.app import App
from agentd.service.status import status


def routes(app: App) -> list[Route]:
    return [Route("/api/status", lambda _: JSONResponse(status(app)))]
