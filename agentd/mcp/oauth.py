"""The SDK's OAuth client, with its records in our sign-ins and its requests behind our check of addresses."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
    client_credentials,
)

from agentd.errors import UserError
from agentd.mcp.models import Launch
from agentd.mcp.store import Servers, sign_in_name
from agentd.safety.addresses import Address, Network, Private
from agentd.safety.oauth import http
from agentd.safety.oauth.models import REDIRECT_PORT
from agentd.safety.oauth.service import how_to
from agentd.safety.oauth.store import SignInStore
from agentd.storage.network import is_local

OWNER = "owner"
# Each authorisation server gets an address of its own, so that one cannot be handed another's code.
REDIRECT_URI = f"http://127.0.0.1:{REDIRECT_PORT}/{{issuer_hash}}/callback"


class Authorization:
    """Of one server. The SDK lets one process refresh at a time, by a lock inside the stored record."""

    def __init__(self, servers: Servers, server: str, launch: Launch) -> None:
        self.sign_ins = servers.sign_ins
        self.name = sign_in_name(server)
        self.launch = launch
        self.store = Store(self.sign_ins.store, self.name)
        own = Address.parse(launch.url)
        # A server on the owner's network may keep its authorisation server on another port.
        self.network = Network(
            [*servers.allow_private, str(replace(own, port=None)) if is_local(own.host) else launch.url]
        )

    async def auth(self) -> UserAuth:
        if not self.launch.oauth.needs_browser:
            await self._pin_issuer()
        return self._auth()

    def _auth(self) -> UserAuth:
        wanted = self.launch.oauth
        settings = ServerSettings(scopes=wanted.scopes or None)
        if wanted.clientid and (issuer := self.store.read(self._issuer_key)):
            secret = wanted.clientsecret or None
            client = RegisteredClient(issuer=issuer, client_id=wanted.clientid, client_secret=secret)
            settings = replace(settings, client=client)
            if not wanted.needs_browser:
                settings = replace(settings, grant=client_credentials, scopes=wanted.scopes)
        app = OAuthApp(
            "agentd",
            store=self.store,
            redirect_uri=REDIRECT_URI,
            server_settings={self.launch.url: settings},
            steps=Steps(),
            http_client_factory=lambda: httpx2.AsyncClient(transport=Guarded(self.network), trust_env=False),
        )
        return app.auth(self.launch.url, user_id=OWNER)

    @property
    def _issuer_key(self) -> str:
        return f"issuer of {self.launch.oauth.clientid}"

    async def _pin_issuer(self) -> None:
        """At the first sign-in, so that the server cannot have the client's secret sent elsewhere later."""
        if self.launch.oauth.clientid and not self.store.read(self._issuer_key):
            self.store.write(self._issuer_key, (await self._auth().discover()).authorization_server.issuer)

    async def start(self) -> str:
        await self._pin_issuer()
        stored = self.store.read("challenge")
        challenge = Challenge.model_validate_json(stored) if stored else None
        if challenge and challenge.server_url != self.launch.url:
            challenge = None
        url = (await self._auth().start_authorization(challenge, session_id=OWNER)).url
        if urlsplit(url).scheme not in ("http", "https"):
            raise UserError("Its sign-in page is not a web address.")
        return url

    async def finish(self, address: str) -> None:
        await self._auth().finish_authorization(address, session_id=OWNER)

    async def revoke(self) -> bool:
        return await self._auth().delete_tokens()

    def explain(self, error: OAuthError) -> str:
        """Also records what the server asked for, which the next sign-in requests, and a sign-in that has ended."""
        if isinstance(error, PreRegistrationRequiredError):
            return (
                f"{error.issuer} takes only clients that are registered by hand. Register one with the redirect "
                f'address {error.redirect_uri}, and add "oauth": {{"clientId": …}} to the server in mcp.json.'
            )
        if not isinstance(error, AuthorizationRequiredError):
            return f"{error}."
        if error.challenge:
            self.store.write("challenge", error.challenge.model_dump_json())
        if error.reason == "insufficient_scope":
            return f"It wants more rights than the sign-in gave. {how_to(self.name)}"
        if not self.sign_ins.store.get(self.name).since:
            return f"It wants a sign-in, or a key in its `headers`. {how_to(self.name)}"
        return str(self.sign_ins.end(self.name, "The server no longer accepts it."))


class Steps(OAuthSteps):
    async def discover(self, ctx: StepContext, /) -> Discovery:
        """Accept a server of the March 2025 protocol, which publishes the metadata itself but may name another issuer.

        The SDK stores its tokens and client under the server's own address, so it never gets that issuer's.
        """
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            if Address.parse(found.authorization_server.issuer) != Address.parse(ctx.server_url):
                raise
            return found


class Store:
    """The SDK's `OAuthStore`."""

    def __init__(self, sign_ins: SignInStore, name: str) -> None:
        self.sign_ins = sign_ins
        self.name = name

    def read(self, key: str) -> str | None:
        return _live(self.sign_ins.get(self.name).values).get(key, (None, None))[0]

    def write(self, key: str, value: str) -> None:
        with self.sign_ins.editing(self.name) as entry:
            entry.values[key] = value, None

    async def get(self, key: StoreKey, /) -> str | None:
        return self.read(str(key))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        return await asyncio.to_thread(self._compare_and_set, key, expected, value, ttl)

    def _compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        with self.sign_ins.editing(self.name) as entry:
            entry.values = _live(entry.values)
            if entry.values.get(str(key), (None, None))[0] != expected:
                return False
            if value is None:
                del entry.values[str(key)]
                return True
            entry.values[str(key)] = value, None if ttl is None else time.time() + ttl
            if key.kind in ("tokens", "grant_tokens") and (tokens := StoredTokens.model_validate_json(value).tokens):
                secret = tokens.client.client_secret if tokens.client else None
                entry.hide(tokens.access_token, tokens.refresh_token, secret)
            return True


def _live(values: dict[str, tuple[str, float | None]]) -> dict[str, tuple[str, float | None]]:
    return {key: (value, end) for key, (value, end) in values.items() if end is None or end > time.time()}


class Guarded(httpx2.AsyncBaseTransport):
    """The server chooses where these requests go, so they reach no private address that the owner did not name."""

    def __init__(self, network: Network) -> None:
        self.network = network

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        send = partial(http.send, self.network, request.method, str(request.url), dict(request.headers))
        try:
            response = await asyncio.to_thread(send, await request.aread())
        except Private as refusal:
            raise OAuthError(str(refusal).rstrip("."), reason="private_address") from None
        except (ConnectionError, UserError) as error:
            raise httpx2.ConnectError(str(error), request=request) from None
        return httpx2.Response(response.status, headers=response.headers, stream=httpx2.ByteStream(response.body))
