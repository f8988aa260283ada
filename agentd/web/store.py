"""The console's sign-in tickets and sessions."""

import hmac
import secrets

from starlette.requests import HTTPConnection

from agentd.service.app import App
from agentd.web.auth import record_authentication

TICKET_TTL = 300
SESSION_TTL = 30 * 86400


class Sessions:
    """Signed-in browsers. Redis holds only digests keyed with the token, so a new token signs everyone out."""

    def __init__(self, app: App) -> None:
        self.engine = app.engine
        self.token = app.token
        # A browser sends a host's cookies to all of its ports. Ours goes only to a path that no other server knows.
        key = self._digest("path")[:20]
        self.base, self.cookie = f"/console/{key}", f"agentd-{key}"

    def ticket(self) -> str:
        """Make a ticket that is good for one sign-in."""
        ticket = secrets.token_urlsafe(24)
        self.engine.query("SET", self._key("ticket", ticket), 1, "EX", TICKET_TTL)
        return ticket

    def open(self, ticket: str, host: str) -> str | None:
        if not self.engine.query("DEL", self._key("ticket", ticket)):
            return None
        session = secrets.token_urlsafe(32)
        self.engine.query("SET", self._key("session", session), host, "EX", SESSION_TTL)
        return session

    def admits(self, request: HTTPConnection) -> bool:
        """A session is valid only under the host name and port at which it signed in."""
        host = self.engine.query("GET", self._key_of(request))
        return record_authentication(request, bool(host and host == request.headers.get("host")))

    def close(self, request: HTTPConnection) -> None:
        self.engine.query("DEL", self._key_of(request))

    def _key_of(self, request: HTTPConnection) -> str:
        return self._key("session", request.cookies.get(self.cookie, ""))

    def _key(self, kind: str, secret: str) -> str:
        return f"console:{kind}:{self._digest(secret)}"

    def _digest(self, text: str) -> str:
        return hmac.digest(self.token.encode(), f"console {text}".encode(), "sha256").hex()
