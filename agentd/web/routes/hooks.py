"""Webhooks. Each takes the owner's token, or its function's own secret as a token or as the key of a signature."""

import asyncio
import hmac

from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agentd.errors import UserError
from agentd.service.app import App
from agentd.sidecar.service import webhook_secret_name
from agentd.web.auth import has_token
from agentd.web.requests import read_body

SIGNATURES = ("x-hub-signature-256", "x-signature-256")
DELIVERY_IDS = ("idempotency-key", "x-delivery-id", "x-github-delivery", "webhook-id")


def routes(app: App) -> list[Route]:
    async def hook(request: Request) -> Response:
        id = await asyncio.to_thread(_accept, app, request, await read_body(request))
        return JSONResponse({"run": id}, 202)

    return [Route("/hooks/{function}", hook, methods=["POST"])]


def _accept(app: App, request: Request, body: bytes) -> str:
    name = request.path_params["function"]
    secret = (app.secrets.get(webhook_secret_name(name)) or "").strip()
    if not (has_token(request, app.token) or (secret and _knows(request, body, secret))):
        how = "as `Authorization: Bearer SECRET`, or sign the body with it in `X-Hub-Signature-256`"
        raise HTTPException(401, f"Send the secret from `agentd functions show NAME` {how}.")
    if not (function := app.functions.get(name)) or not function.webhook:
        raise HTTPException(404, f"No function named {name} has webhook=True.")
    if app.functions.is_paused(function):
        raise HTTPException(409, f"{name} is paused. `agentd functions resume {name}` starts it again.")
    try:
        data = from_json(body.removeprefix(b"\xef\xbb\xbf").strip() or b"null", allow_inf_nan=False)
    except ValueError as error:
        raise UserError(f"The body is not JSON: {error}.") from None
    delivery = next(filter(None, map(request.headers.get, DELIVERY_IDS)), None)
    return app.functions.start_from_webhook(function, data, delivery)


def _knows(request: Request, body: bytes, secret: str) -> bool:
    signed = hmac.digest(secret.encode(), body, "sha256").hex().encode()
    given = (request.headers.get(header, "").strip().lower().removeprefix("sha256=") for header in SIGNATURES)
    return has_token(request, secret) or any(hmac.compare_digest(each.encode(), signed) for each in given)
