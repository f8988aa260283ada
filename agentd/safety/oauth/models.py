"""An OAuth client, and what is stored of one sign-in."""

from pydantic import BaseModel

from agentd.errors import UserError

REDIRECT_PORT = 18976
MAX_HIDDEN = 12


class SignInNeeded(UserError):
    """Only the owner can mend it, by signing in. A failure that may pass is a `ConnectionError`."""


class Client(BaseModel, frozen=True, defer_build=True):
    """An application's registration with an authorisation server, and what it asks for."""

    authorize_url: str
    token_url: str
    revoke_url: str = ""
    client_id: str
    client_secret: str = ""
    scopes: tuple[str, ...] = ()
    resource: str = ""  # RFC 8707
    redirect_uri: str = f"http://127.0.0.1:{REDIRECT_PORT}/"
    parameters: dict[str, str] = {}  # further ones for the sign-in page
    # If set, `client_id` is a stand-in: these go to the sign-in page too, and the real id comes back with the code.
    registration: dict[str, str] = {}


class Tokens(BaseModel, frozen=True, defer_build=True):
    access: str
    refresh: str = ""
    refresh_at: float | None = None
    expires_at: float | None = None


class Attempt(BaseModel, defer_build=True):
    """A sign-in that waits for the owner's browser."""

    state: str
    redirect_uri: str
    expires_at: float
    verifier: str = ""
    client: Client | None = None
    answer: str = ""  # the query of the browser's final address


class SignIn(BaseModel, defer_build=True):
    client: Client | None = None
    tokens: Tokens | None = None
    since: float = 0  # when the owner last signed in
    attempt: Attempt | None = None
    ended: str = ""  # why it no longer works
    ended_at: float = 0
    told: bool = False  # that it ended
    hidden: list[str] = []  # its latest secrets, since a token may still work after it is replaced
    values: dict[str, tuple[str, float | None]] = {}  # a `Method`'s own, each with its expiry

    def hide(self, *secrets: str | None) -> None:
        kept = [old for old in self.hidden if old not in secrets]
        self.hidden = [*kept, *filter(None, secrets)][-MAX_HIDDEN:]

    def keep(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.hide(tokens.access, tokens.refresh, self.client.client_secret if self.client else None)
