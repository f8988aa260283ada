"""The authorisation code flow with PKCE (RFC 6749, 7636 and 7009), for a client whose server is known."""

import hashlib
import re
import time
from base64 import urlsafe_b64encode
from secrets import token_urlsafe
from urllib.parse import urlencode

from pydantic import BaseModel, ValidationError

from agentd.errors import UserError
from agentd.safety.addresses import Address, Network
from agentd.safety.oauth.models import Attempt, Client, Tokens

REFRESH_MARGIN = 300  # seconds before a token expires


class Refused(UserError):
    """The server said no, and would say so again."""


class TokenResponse(BaseModel, defer_build=True):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float | None = None
    error: str | dict[str, object] = ""  # OpenAI sends an object with a `code`


def authorization_url(client: Client, state: str, verifier: str) -> str:
    parameters = {
        **client.parameters,
        **client.registration,
        "response_type": "code",
        "client_id": client.client_id,
        "redirect_uri": client.redirect_uri,
        "scope": " ".join(client.scopes),
        "resource": client.resource,
        "state": state,
        "nonce": token_urlsafe(16) if "openid" in client.scopes else "",
        "code_challenge": urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("="),
        "code_challenge_method": "S256",
    }
    return f"{client.authorize_url}?{_form(parameters)}"


def exchange(client: Client, attempt: Attempt, code: str) -> Tokens:
    grant = {"code": code, "code_verifier": attempt.verifier, "redirect_uri": attempt.redirect_uri}
    return _tokens(client, {"grant_type": "authorization_code", **grant}, "")


def refresh(client: Client, old: Tokens) -> Tokens:
    return _tokens(client, {"grant_type": "refresh_token", "refresh_token": old.refresh}, old.refresh)


def revoke(client: Client, tokens: Tokens) -> None:
    _post(client, client.revoke_url, {"token": tokens.refresh or tokens.access})


def error_code(text: object) -> str:
    """Only a plain code is repeated: the rest of a server's error is outside text, and may quote a secret."""
    return text if isinstance(text, str) and re.fullmatch(r"[a-z_]{1,48}", text) else "an unknown error"


def _tokens(client: Client, grant: dict[str, str], old_refresh: str) -> Tokens:
    now = time.time()
    answer = _post(client, client.token_url, {**grant, "resource": client.resource})
    if not answer.access_token:
        raise ConnectionError(f"{Address.parse(client.token_url)} answered with no token.")
    life = answer.expires_in
    return Tokens(
        access=answer.access_token,
        refresh=answer.refresh_token or old_refresh,
        refresh_at=None if life is None else now + max(life - REFRESH_MARGIN, life / 2),
        expires_at=None if life is None else now + life,
    )


def _post(client: Client, url: str, fields: dict[str, str]) -> TokenResponse:
    from agentd.safety.oauth.http import send

    address = Address.parse(url)
    body = _form({**fields, "client_id": client.client_id, "client_secret": client.client_secret})
    headers = {
        "Content-Type": "application/x-www-form-urlencoded",
        "Accept": "application/json",
        "User-Agent": "agentd",
    }
    # The address is a preset's or the owner's, not one that a server named, so it may be private.
    response = send(Network([url]), "POST", url, headers, body.encode())
    try:
        answer = TokenResponse.model_validate_json(response.body)
    except ValidationError:
        answer = TokenResponse()
    code = answer.error.get("code") if isinstance(answer.error, dict) else answer.error
    if code and response.status in (200, 400, 401, 403) and code not in ("server_error", "temporarily_unavailable"):
        raise Refused(f"{address} answered {error_code(code)}.")
    if response.status != 200:
        raise ConnectionError(f"{address} answered HTTP {response.status}.")
    return answer


def _form(fields: dict[str, str]) -> str:
    return urlencode({name: value for name, value in fields.items() if value})
