"""Who may use the API."""

import hmac

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send


def has_token(request: HTTPConnection, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())


class OwnerOnly:
    """A page in the owner's browser can neither know the token nor, with no CORS headers, read an answer."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if has_token(HTTPConnection(scope), self.token):
            await self.app(scope, receive, send)
            return
        error = "Send `Authorization: Bearer TOKEN`, with the token from the file `token` in agentd's home."
        await JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
