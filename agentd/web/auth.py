"""Who may use the API and the console."""

import hmac
from collections.abc import Mapping
from typing import Any

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from agentd.web.failures import refusal


def has_token(request: HTTPConnection, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    return record_authentication(request, bool(token) and scheme.lower() == "bearer" and matches)


def is_authenticated(scope: Mapping[str, Any]) -> bool:
    """Whether the request has shown a token or a session, which exempts it from the limits on anonymous clients."""
    return bool(scope.get("state", {}).get("authenticated"))


def record_authentication(request: HTTPConnection, is_admitted: bool) -> bool:
    if is_admitted:
        request.state.authenticated = True
    return is_admitted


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
        await refusal(scope["path"], 401, error, {"WWW-Authenticate": "Bearer"})(scope, receive, send)


def is_same_origin(request: HTTPConnection) -> bool:
    """Whether it comes from one of our own pages or, if it only reads, from the address bar."""
    headers = request.headers
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return False
    if "origin" in headers:
        return headers["origin"].partition("://")[2] == headers.get("host")
    return request.scope["method"] in ("GET", "HEAD")
