"""Who may use the API and the console."""

import hmac
import secrets
from collections.abc import Mapping
from typing import Any

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from agentd.service.app import App
from agentd.web.failures import refusal

TICKET_SECONDS, SESSION_SECONDS = 300, 30 * 86400


def has_token(request: HTTPConnection, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    return _noting(request, bool(token) and scheme.lower() == "bearer" and matches)


def is_authenticated(scope: Mapping[str, Any]) -> bool:
    """Whether the request has shown a token or a session, which frees it from the bounds on strangers."""
    return bool(scope.get("state", {}).get("authenticated"))


def _noting(request: HTTPConnection, is_admitted: bool) -> bool:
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


class Sessions:
    """Signed-in browsers. Redis holds only digests keyed with the token, so a new token signs everyone out."""

    def __init__(self, app: App) -> None:
        self.engine = app.engine
        self.token = app.token
        # A browser sends a host's cookies to all of its ports. Ours goes only to a path that no other server knows.
        key = self._digest("path")[:20]
        self.base, self.cookie = f"/console/{key}", f"agentd-{key}"

    def ticket(self) -> str:
        """Good for one sign-in."""
        ticket = secrets.token_urlsafe(24)
        self.engine.query("SET", self._key("ticket", ticket), 1, "EX", TICKET_SECONDS)
        return ticket

    def open(self, ticket: str, host: str) -> str | None:
        if not self.engine.query("DEL", self._key("ticket", ticket)):
            return None
        session = secrets.token_urlsafe(32)
        self.engine.query("SET", self._key("session", session), host, "EX", SESSION_SECONDS)
        return session

    def admits(self, request: HTTPConnection) -> bool:
        """Only under the host name and port at which it signed in."""
        host = self.engine.query("GET", self._key_of(request))
        return _noting(request, bool(host and host == request.headers.get("host")))

    def close(self, request: HTTPConnection) -> None:
        self.engine.query("DEL", self._key_of(request))

    def _key_of(self, request: HTTPConnection) -> str:
        return self._key("session", request.cookies.get(self.cookie, ""))

    def _key(self, kind: str, secret: str) -> str:
        return f"console:{kind}:{self._digest(secret)}"

    def _digest(self, text: str) -> str:
        return hmac.digest(self.token.encode(), f"console {text}".encode(), "sha256").hex()


def is_same_origin(request: HTTPConnection) -> bool:
    """Whether it comes from one of our own pages or, if it only reads, from the address bar."""
    headers = request.headers
    if headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
        return False
    if "origin" in headers:
        return headers["origin"].partition("://")[2] == headers.get("host")
    return request.scope["method"] in ("GET", "HEAD")
