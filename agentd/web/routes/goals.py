import asyncio
from typing import Literal

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.goals.service import NO_GOAL
from agentd.loop.intake import conversation_named
from agentd.service.app import App
from agentd.web.requests import read_json


class Action(BaseModel):
    action: Literal["set", "edit", "budget", "pause", "resume", "clear"] = "set"
    text: str = ""


def routes(app: App) -> list[Route]:
    service = app.goals

    def show(request: Request) -> Response:
        if not (goal := service.show(conversation_named(app, request.path_params["name"]))):
            raise HTTPException(404, NO_GOAL)
        return JSONResponse(goal)

    async def act(request: Request) -> Response:
        name = conversation_named(app, request.path_params["name"])
        posted = await read_json(request, Action)
        reply = await asyncio.to_thread(service.do, name, posted.action, posted.text)
        return JSONResponse({"reply": reply, "goal": await asyncio.to_thread(service.show, name)})

    return [
        Route("/api/goals", lambda _: JSONResponse({"goals": service.all()})),
        Route("/api/conversations/{name:path}/goal", show),
        Route("/api/conversations/{name:path}/goal", act, methods=["POST"]),
    ]
