"""Slack, in Socket Mode. It keeps no events for a bot that is away, so known conversations are read back."""

import asyncio
import logging
import re
import time
import urllib.request
from collections.abc import Sequence
from contextlib import closing
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.web import SlackResponse
from websockets.exceptions import WebSocketException

from agentd.channels.adapter import Attachment, Channel, Message, Port, Unavailable, Verdict, skipping_unreadable
from agentd.channels.slack import SPEC, SlackSettings
from agentd.channels.slack import blocks as slack_blocks
from agentd.channels.slack import events as slack_events
from agentd.channels.slack import network as slack_network
from agentd.channels.slack import text as slack_text
from agentd.channels.slack.events import Event
from agentd.channels.slack.socket import Socket
from agentd.channels.store import HistoryStore
from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.models import Button
from agentd.safety.boundary import MAX_FILE_BYTES

READ_BACK_SECONDS = 180
OVERLAP_SECONDS = 60  # Slack's servers may disagree a little about the time
HELLO_TIMEOUT = 60
MAX_QUOTED = 20_000
TOKEN_ERRORS = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
TRANSIENT_ERRORS = ("internal_error", "fatal_error", "service_unavailable", "request_timeout", "ratelimited")
NO_PREVIEWS = {"unfurl_links": False, "unfurl_media": False}
log = logging.getLogger(__name__)


def client_for(token: str, api_url: str) -> WebClient:
    slack_network.install()
    # The SDK's own retry could post twice.
    client = WebClient(token, api_url.rstrip("/") + "/", retry_handlers=[])
    client.proxy = None
    return client


def diagnose(error: Exception) -> UserError:
    if isinstance(error, SlackApiError):
        status, code = error.response.status_code, error.response.get("error")
        if status == 429:
            return Unavailable("Slack's rate limit was reached.", float(_header(error.response, "retry-after") or 1))
        if code in TOKEN_ERRORS:
            return Unavailable(f"Slack refuses a token ({code}). Give `agentd setup` new ones.")
        if status >= 500 or code in TRANSIENT_ERRORS:
            return Unavailable(f"Slack is failing (status {status}).")
        return UserError(f"Slack says: {code}.")
    if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
        return UserError(f"Slack says: {error}.")
    if isinstance(error, OSError | HTTPException | SlackClientError | WebSocketException):
        return Unavailable(f"Slack cannot be reached ({explain(error)}).")
    return UserError(explain(error))


def check_tokens(settings: SlackSettings) -> str:
    bot_token, app_token = settings.bot_token or "", settings.app_token or ""
    if not (bot_token.startswith("xoxb-") and app_token.startswith("xapp-")):
        raise UserError("Slack needs a bot token that starts with xoxb- and an app token that starts with xapp-.")
    client = client_for(bot_token, settings.api_url)
    try:
        bot = client.auth_test()
        client.apps_connections_open(app_token=app_token)
    except Exception as error:
        raise diagnose(error) from None
    return f"Slack: the bot is @{bot['user']} in {bot['team']}."


def _header(response: SlackResponse, name: str) -> str:
    return next((str(value) for key, value in response.headers.items() if key.lower() == name), "")


def _time_of(response: SlackResponse) -> float:
    """Slack's time, which is that of its messages. This machine's clock may be wrong."""
    return parsedate_to_datetime(_header(response, "date")).timestamp()


def _section(text: str) -> Event:
    """Without `verbatim`, a plain @channel would ping."""
    return {"type": "section", "text": {"type": "mrkdwn", "text": text[: slack_text.MAX_LENGTH], "verbatim": True}}


class Slack(Channel[str]):
    def __init__(self, app: Core) -> None:
        super().__init__(app)
        self.settings = SPEC.settings_in(app.settings)
        self.store = HistoryStore(app.engine, "slack")
        self.web = client_for(str(self.settings.bot_token), self.settings.api_url)
        self.me = ""

    def diagnose(self, error: Exception) -> UserError:
        return diagnose(error)

    async def _api(self, method: str, **fields: Any) -> Any:
        return await asyncio.to_thread(getattr(self.web, method), **fields)

    async def listen(self, port: Port) -> None:
        if not self.settings.app_token:
            raise UserError("There is no app-level token. Run `agentd setup`.")
        identity = await self._api("auth_test")
        self.me = identity["user_id"]
        await asyncio.to_thread(self.store.start, _time_of(identity))
        url = (await self._api("apps_connections_open", app_token=self.settings.app_token))["url"]
        is_open = asyncio.Event()
        with closing(Socket(url)) as socket:
            tasks = [asyncio.create_task(self._receive(port, socket, is_open))]
            tasks.append(asyncio.create_task(self._keep_reading_back(port, is_open)))
            try:
                await next(asyncio.as_completed(tasks))
            finally:
                for task in tasks:
                    task.cancel()

    async def _receive(self, port: Port, socket: Socket, is_open: asyncio.Event) -> None:
        async for envelope in socket.envelopes():
            if envelope.get("type") == "hello":
                is_open.set()
                await port.connected()
            elif envelope.get("reason") in ("warning", "refresh_requested"):  # routine, every few hours
                return
            elif envelope.get("type") == "disconnect":
                raise Unavailable(f"Slack ended the connection ({envelope.get('reason')}).")
            elif "envelope_id" in envelope:
                with skipping_unreadable():
                    await self._dispatch(port, envelope["type"], envelope["payload"])
                await socket.acknowledge(envelope)

    async def _dispatch(self, port: Port, type: str, payload: Event) -> None:
        if type == "events_api" and payload["event"]["type"] in ("message", "app_mention"):
            await self._take(port, payload["event"])
        elif type == "interactive" and payload["type"] == "block_actions":
            port.soon(self._answer_tap(payload, await port.accept(slack_events.tap(payload))))
        elif type == "slash_commands":
            # It can be typed in a chat between people, where the bot cannot answer.
            if slack_events.is_direct(payload["channel_id"]):
                opened = await self._api("conversations_open", users=payload["user_id"])
                payload["channel_id"] = opened["channel"]["id"]
            await self._accept(port, slack_events.slash_command(payload))

    async def _take(self, port: Port, event: Event) -> Verdict | None:
        if event.get("subtype") == "message_changed":
            event = slack_events.edited(event) or {}
        if not (message := slack_events.read(event, self.me, self.app.features.commands)):
            return None
        joins_a_thread = event.get("thread_ts") and not message.text.startswith("/")
        if joins_a_thread and not await asyncio.to_thread(self.app.chats.exists, f"slack:{message.address}"):
            so_far = Attachment(name="the thread", reference=f"{message.address}:{event['ts']}", kind="quote")
            message = message.model_copy(update={"attachments": (so_far, *message.attachments)})
        return await self._accept(port, message)

    async def _accept(self, port: Port, message: Message) -> Verdict:
        if (verdict := await port.accept(message)) != "refused":
            await asyncio.to_thread(self.store.add, message.address, message.sent_at or time.time())
        return verdict

    async def _keep_reading_back(self, port: Port, is_open: asyncio.Event) -> None:
        await asyncio.wait_for(is_open.wait(), HELLO_TIMEOUT)
        await self._read_back(port)
        while True:
            await asyncio.sleep(READ_BACK_SECONDS)
            if await self._read_back(port):
                raise Unavailable("The connection answered pings, but messages did not come through it.")

    async def _read_back(self, port: Port) -> bool:
        """Take what was written since the last time. Says whether any of it was new."""
        started = _time_of(await self._api("auth_test"))
        oldest = f"{await asyncio.to_thread(self.store.read_until, started) - OVERLAP_SECONDS:.6f}"
        verdicts = []
        # A chat that was just paired is not among the known ones, since its messages were refused.
        private = await asyncio.to_thread(self.channels.owner_chats, "slack")
        for address in sorted(private | await asyncio.to_thread(self.store.addresses)):
            channel = address.partition(":")[0]
            events = await self._history(address, oldest=oldest)
            # A thread's start comes with its replies however old it is, and belongs to the chat around it.
            for event in (event for event in events if not address.endswith(f":{event['ts']}")):
                thread = event.get("thread_ts") if event.get("thread_ts") != event["ts"] else None
                with skipping_unreadable():
                    verdicts.append(await self._take(port, event | {"channel": channel, "thread_ts": thread}))
        await asyncio.to_thread(self.store.set_read_until, started)
        return "new" in verdicts

    async def _history(self, address: str, **span: str) -> list[Event]:
        """Oldest first, and nothing for a chat that the bot has left."""
        channel, _, thread = address.partition(":")
        method, fields = ("conversations_replies", {"ts": thread}) if thread else ("conversations_history", {})
        events, cursor = [], None
        while cursor != "":
            try:
                page = await self._api(method, channel=channel, limit=200, cursor=cursor, **fields, **span)
            except SlackApiError as error:
                failure = diagnose(error)
                if not isinstance(failure, Unavailable):
                    log.info("Cannot read %s: %s", address, failure)
                    break
                if not failure.after:
                    raise
                await asyncio.sleep(failure.after)
            else:
                events += page["messages"]
                cursor = page.get("response_metadata", {}).get("next_cursor", "")
        return sorted(events, key=lambda event: event["ts"])

    async def _answer_tap(self, payload: Event, verdict: Verdict) -> None:
        channel, question = payload["channel"]["id"], payload["message"]
        if verdict == "refused":
            fields = {"user": payload["user"]["id"], "thread_ts": question.get("thread_ts")}
            await self._api("chat_postEphemeral", channel=channel, text="Only the owner can answer this.", **fields)
        else:
            text, label = slack_text.unlinked(question["text"]), payload["actions"][0]["text"]["text"]
            await self.mark_answered(channel, float(question["ts"]), text, label)

    async def mark_answered(self, address: str, position: float, part: str, outcome: str) -> None:
        blocks = [_section(part), {"type": "context", "elements": [{"type": "plain_text", "text": outcome}]}]
        await self._api(
            "chat_update", channel=address.partition(":")[0], ts=f"{position:.6f}", text=part, blocks=blocks
        )

    def respell(self, answer: str) -> str:
        """Commands start with `!` here, because Slack intercepts a leading slash. A code block is left as it is."""
        command = rf"(?<![^\s`(\"“])/(?=(?:{'|'.join(self.app.features.commands)})(?![\w/-]|\.\w))"
        return re.sub(rf"(?s)(`{{3,}}).*?\1|{command}", lambda found: found[0] if found[1] else "!", answer)

    def split(self, markdown: str) -> list[str]:
        return slack_text.split(markdown)

    async def _post(self, address: str, text: str, blocks: list[Event] | None = None) -> str:
        channel, _, thread = address.partition(":")
        fields = {"channel": channel, "thread_ts": thread or None, "text": text, "blocks": blocks, **NO_PREVIEWS}
        return str((await self._api("chat_postMessage", **fields))["ts"])

    async def send(self, address: str, part: str, buttons: Sequence[Button] = ()) -> float:
        elements = [
            {"type": "button", "text": {"type": "plain_text", "text": button.label[:75]}, "value": button.command}
            for button in buttons
        ]
        blocks = [_section(part), {"type": "actions", "elements": elements}] if buttons else None
        return float(await self._post(address, part, blocks))

    async def send_file(self, address: str, name: str, content: bytes) -> None:
        channel, _, thread = address.partition(":")
        await self._api("files_upload_v2", channel=channel, thread_ts=thread or None, filename=name, content=content)

    async def fetch(self, attachment: Attachment) -> bytes:
        if attachment.kind != "quote":
            return await asyncio.to_thread(self._download, attachment)
        address, _, before = attachment.reference.rpartition(":")
        events = [event for event in await self._history(address, latest=before) if event["ts"] < before]
        lines = [f"{event.get('user', 'A bot')}: {slack_blocks.content(event)}" for event in events]
        return "\n".join(lines)[-MAX_QUOTED:].encode()

    def _download(self, attachment: Attachment) -> bytes:
        url, api = urlsplit(attachment.reference), urlsplit(self.settings.api_url)
        # A file that lives elsewhere, such as on a shared drive, must not be sent the bot's token.
        if url.scheme != api.scheme or not f".{url.netloc}".endswith(f".{api.netloc}"):
            raise UserError("It is not stored at Slack. Upload the file itself.")
        request = urllib.request.Request(attachment.reference)
        request.add_unredirected_header("Authorization", f"Bearer {self.settings.bot_token}")
        with urllib.request.urlopen(request, timeout=60) as response:
            content: bytes = response.read(MAX_FILE_BYTES + 1)
            if response.headers.get_content_type() == "text/html" and ".htm" not in attachment.name.lower():
                raise UserError("Slack sent its sign-in page instead. The app needs the scope files:read.")
        if len(content) > MAX_FILE_BYTES:
            raise UserError(f"It is larger than {MAX_FILE_BYTES // 10**6} MB.")
        return content

    async def acknowledge(self, message: Message) -> None:
        if not message.tapped:
            channel, ts = message.address.partition(":")[0], message.id.partition(" ")[0]
            await self._api("reactions_add", channel=channel, timestamp=ts, name="eyes")

    async def preview(self, address: str, part: str, id: str | None) -> str | None:
        if not id:
            return await self._post(address, part)
        await self._api("chat_update", channel=address.partition(":")[0], ts=id, text=slack_text.unlinked(part))
        return id

    async def finish(self, address: str, part: str, id: str) -> bool:
        return slack_text.unlinked(part) == part and await super().finish(address, part, id)

    async def delete(self, address: str, id: str) -> None:
        await self._api("chat_delete", channel=address.partition(":")[0], ts=id)
