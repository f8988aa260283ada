"""discord.py as a transport. Events stay plain JSON, since its object model would cache every server's state."""

import asyncio
import logging
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import discord
from aiohttp.client_proto import ResponseHandler
from discord.http import Route

from agentd.channels.adapter import Unavailable
from agentd.channels.discord import DiscordSettings
from agentd.channels.sockets import open_socket
from agentd.errors import UserError, explain
from agentd.safety.boundary import MAX_FILE_BYTES
from agentd.storage import network

Json = dict[str, Any]
REQUEST_TIMEOUT = 60
PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    read_message_history=True,
    attach_files=True,
    add_reactions=True,
    manage_messages=True,  # to delete a message that holds a secret
)
REFUSED_TOKEN = "Discord refuses the token. Reset it on the application's Bot page, and give it to `agentd setup`."
MISSING_INTENT = (
    "In Discord servers I can read only messages that mention me, and not the threads or messages that they refer to. "
    "To change that, switch on Message Content Intent on the Bot page at https://discord.com/developers/applications, "
    "then restart agentd."
)

discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False  # they concern calls, not voice notes
logging.getLogger("discord").setLevel(logging.WARNING)  # at the debug level it logs whole messages, secrets included
# We send extra heartbeats on a quiet connection. discord.py times their answers from its own last one, and warns.
logging.getLogger("discord.gateway").addFilter(lambda record: "Can't keep up" not in str(record.msg))


class _Connector(aiohttp.BaseConnector):
    """Uses the owner's proxy and certificates. By itself aiohttp knows no SOCKS."""

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        host, is_secure = str(req.url.raw_host), req.is_ssl()
        opened = await asyncio.to_thread(open_socket, host, req.port or 0, is_secure)
        tls: Json = {"ssl": network.tls_context(), "server_hostname": host} if is_secure else {}
        _, protocol = await self._loop.create_connection(self._factory, sock=opened, **tls)
        return protocol


class Client(discord.Client):
    """It logs in on first use, since a gateway that does not listen may still send."""

    def __init__(self, settings: DiscordSettings) -> None:
        Route.BASE = settings.api_url.rstrip("/")
        trace = aiohttp.TraceConfig()
        trace.on_request_end.append(self._on_response)
        intents = discord.Intents(guilds=True, messages=True)
        super().__init__(intents=intents, http_trace=trace, enable_debug_events=True, max_ratelimit_timeout=30)
        self._connection.parsers.clear()
        self.loop = asyncio.get_running_loop()
        self.frames: asyncio.Queue[str | Exception] = asyncio.Queue()
        self.now = 0.0  # Discord's time at its latest answer. This machine's clock may be wrong.
        self._token = str(settings.token).strip().removeprefix("Bot ")
        self._me: Any = None
        self._logging_in = asyncio.Lock()

    def dispatch(self, event: str, /, *args: Any, **kwargs: Any) -> None:
        if event == "socket_raw_receive":
            self.frames.put_nowait(args[0])

    async def before_identify_hook(self, shard_id: int | None, *, initial: bool = False) -> None:
        """The listener decides how long to wait between connections."""

    def ask_for_content(self, is_granted: bool) -> None:
        self._connection._intents.message_content = is_granted

    async def _on_response(self, _: Any, __: Any, end: aiohttp.TraceRequestEndParams) -> None:
        """Raises before the library can retry, which would hold a run's thread and could post twice."""
        status, headers = end.response.status, end.response.headers
        if "Date" in headers:
            self.now = parsedate_to_datetime(headers["Date"]).timestamp()
        if status == 429:
            end.response.close()
            raise Unavailable("Discord's rate limit was reached.", float(headers.get("Retry-After", 1)))
        if status >= 500:
            end.response.close()
            raise Unavailable(f"Discord is failing (status {status}).")

    async def me(self) -> Json:
        async with self._logging_in:
            if not self._me:
                await self.http.close()  # the session of a login that failed
                self.http.connector = _Connector(limit=0)
                self._me = await asyncio.wait_for(self.http.static_login(self._token), REQUEST_TIMEOUT)
        return dict(self._me)

    async def call(self, method: str, path: str, ids: Json | None = None, **options: Any) -> Any:
        await self.me()
        return await asyncio.wait_for(self.http.request(Route(method, path, **ids or {}), **options), REQUEST_TIMEOUT)

    async def application_of_bot(self) -> tuple[str, bool]:
        """Its id, and whether it may read messages that are not addressed to it."""
        application = await self.call("GET", "/oauth2/applications/@me")
        flags = discord.ApplicationFlags._from_value(application.get("flags", 0))
        return application["id"], flags.gateway_message_content or flags.gateway_message_content_limited


async def download(url: str) -> bytes:
    """An attachment's address is signed, so it is not sent the token."""
    content = bytearray()
    async with aiohttp.ClientSession(connector=_Connector(), raise_for_status=True) as session, session.get(url) as got:
        async for chunk in got.content.iter_any():
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                raise UserError(f"It is larger than {MAX_FILE_BYTES // 10**6} MB.")
    return bytes(content)


def diagnose(error: Exception) -> UserError:
    if isinstance(error, UserError):
        return error
    if isinstance(error, discord.RateLimited):
        return Unavailable("Discord's rate limit was reached.", error.retry_after)
    if isinstance(error, discord.LoginFailure) or getattr(error, "status", None) == 401:
        return Unavailable(REFUSED_TOKEN, after=60)  # Discord bans an address that is refused too often
    if isinstance(error, discord.HTTPException):
        return UserError(f"Discord says: {error.text or error.status}.")
    if isinstance(error, aiohttp.ClientResponseError) and error.status < 500 and error.status != 429:
        return UserError(f"Discord answered with status {error.status}.")
    if isinstance(error, OSError | aiohttp.ClientError):
        return Unavailable(f"Discord cannot be reached ({explain(error)}).")
    return UserError(explain(error))


def check_token(settings: DiscordSettings) -> str:
    async def check() -> str:
        client = Client(settings)
        try:
            name, (id, has_content) = (await client.me())["username"], await client.application_of_bot()
        except Exception as error:
            raise diagnose(error) from None
        finally:
            await client.http.close()
        invitation = discord.utils.oauth_url(id, permissions=PERMISSIONS)
        text = f"Discord: the bot is @{name}. To write to it, first add it to a server of yours: {invitation}"
        return text if has_content else f"{text}\n{MISSING_INTENT}"

    return asyncio.run(check())
