import asyncio

from redis import RedisError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.service.app import App
from agentd.service.status import faults

TIMEOUT = 2


def routes(app: App) -> list[Route]:
    async def health(_: Request) -> Response:
        try:
            healthy = not await asyncio.wait_for(asyncio.to_thread(faults, app), TIMEOUT)
        except (TimeoutError, RedisError):
            healthy = False
        return JSONResponse({"healthy": healthy}, 200 if healthy else 503)

    return [Route("/health", health)]
