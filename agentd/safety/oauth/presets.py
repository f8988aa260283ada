"""The authorisation servers that agentd knows."""

from collections.abc import Sequence
from uuid import uuid4

from agentd.safety.oauth.models import REDIRECT_PORT, Client

GOOGLE_MAIL = ("https://mail.google.com/",)
GOOGLE_CALENDAR = ("https://www.googleapis.com/auth/calendar",)
MICROSOFT_MAIL = ("https://outlook.office.com/IMAP.AccessAsUser.All", "https://outlook.office.com/SMTP.Send")
CHATGPT = "chatgpt"  # the name of its sign-in


def google(client_id: str, client_secret: str, scopes: Sequence[str], address: str = "") -> Client:
    """For the owner's own client, of the type "Desktop app"."""
    return Client(
        authorize_url="https://accounts.google.com/o/oauth2/v2/auth",
        token_url="https://oauth2.googleapis.com/token",
        revoke_url="https://oauth2.googleapis.com/revoke",
        client_id=client_id,
        client_secret=client_secret,
        scopes=tuple(scopes),
        # Without both, a second sign-in gets no refresh token.
        parameters={"access_type": "offline", "prompt": "consent", "login_hint": address},
    )


def microsoft(client_id: str, scopes: Sequence[str], address: str = "", tenant: str = "common") -> Client:
    """For the owner's own app registration, with the "Mobile and desktop" redirect address `http://localhost`."""
    return Client(
        authorize_url=f"https://login.microsoftonline.com/{tenant}/oauth2/v2.0/authorize",
        token_url=f"https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token",
        client_id=client_id,
        scopes=(*scopes, "offline_access"),
        redirect_uri=f"http://localhost:{REDIRECT_PORT}",
        parameters={"login_hint": address},
    )


def chatgpt() -> Client:
    """OpenAI registers a client for the account during its first sign-in."""
    return Client(
        authorize_url="https://auth.openai.com/api/accounts/authorize",
        token_url="https://auth.openai.com/api/accounts/oauth/token",
        client_id="dynamic_agent_client",
        scopes=("openid", "profile", "email", "offline_access", "resource.invoke", "chatgpt.tokens.use.direct"),
        resource="https://api.openai.com/v1",
        redirect_uri="http://127.0.0.1:1455/auth/callback",
        parameters={"ext_agent_host_id": uuid4().urn},
        registration={"agent_name_hint": "agentd"},
    )
