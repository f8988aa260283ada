"""Telegram, by long polling. An update is confirmed by the next poll, so only after it is stored."""

import asyncio
import hashlib
import json
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import PurePath
from typing import Any, cast
from urllib.parse import urlencode

import httpx
import telegram
from telegram import error as errors
from telegram.request import HTTPXRequest

from agentd.channels.adapter import Attachment, Channel, Message, Port, Unavailable, skipping_unreadable
from agentd.channels.store import ButtonStore
from agentd.channels.telegram import SPEC, TelegramSettings
from agentd.channels.telegram import text as telegram_text
from agentd.channels.telegram import updates as telegram_updates
from agentd.channels.telegram.text import Part
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.models import Button
from agentd.storage import network

POLL_SECONDS = 15
GRACE_SECONDS = 5  # a poll that is this much overdue is on a dead connection
UPDATES = ("message", "edited_message", "callback_query")
MAX_BUTTON_BYTES = 64
MAX_PHOTO_BYTES = 10_000_000
NO_PREVIEW = telegram.LinkPreviewOptions(is_disabled=True)
log = logging.getLogger(__name__)
os.environ["PTB_TIMEDELTA"] = "1"  # without it, reading `retry_after` warns


def bot_for(token: str, api_url: str) -> telegram.Bot:
    limits = httpx.Limits(max_connections=128, max_keepalive_connections=8, keepalive_expiry=50)
    options = {"limits": limits, **network.client_options(api_url)}
    request = HTTPXRequest(read_timeout=30, pool_timeout=30, media_write_timeout=300, httpx_kwargs=options)
    url = api_url.rstrip("/")
    return telegram.Bot(token, f"{url}/bot", f"{url}/file/bot", request=request, get_updates_request=request)


def diagnose(error: Exception) -> UserError:
    match error:
        case errors.RetryAfter():
            return Unavailable("Telegram's rate limit was reached.", cast(timedelta, error.retry_after).total_seconds())
        case errors.InvalidToken():
            return Unavailable("Telegram refuses the bot's token. Give `agentd setup` a new one.")
        case errors.Conflict():
            return Unavailable("Another program is using the bot's token. Stop it, or make a bot for agentd alone.", 2)
        case errors.BadRequest() | errors.Forbidden():
            return UserError(f"Telegram says: {error.message}.")
        case errors.NetworkError() if "Too Large" in error.message:
            return UserError("The file is too large for Telegram.")
        case errors.TelegramError():
            return Unavailable(f"Telegram cannot be reached ({error.message}).")
    return UserError(f"{type(error).__name__}: {error}")


def check_token(settings: TelegramSettings) -> str:
    async def describe() -> str:
        async with bot_for(str(settings.token), settings.api_url) as bot:
            hint = " For mentions to reach it in groups, turn its privacy off: send /setprivacy to @BotFather."
            return f"Telegram: the bot is {bot.link}{'' if bot.can_read_all_group_messages else hint}"

    try:
        return asyncio.run(describe())
    except Exception as error:
        raise diagnose(error) from None


class Telegram(Channel[Part]):
    def __init__(self, app: Core) -> None:
        super().__init__(app)
        settings = SPEC.settings_in(app.settings)
        self.bot = bot_for(str(settings.token), settings.api_url)
        self.buttons = ButtonStore(app.engine)
        self.unfinished: telegram.Message | None = None  # the latest group message that more pieces may follow

    def diagnose(self, error: Exception) -> UserError:
        return diagnose(error)

    async def listen(self, port: Port) -> None:
        me = await self.bot.get_me(read_timeout=GRACE_SECONDS * 2)
        offset, seconds = 0, 0
        while True:
            updates = await self._poll(offset, seconds)
            for update in updates:
                with skipping_unreadable():
                    await self._take(port, telegram_updates.parse(update, self.bot), me, sync=len(updates) == 1)
            await port.confirm()
            await port.connected()
            if not seconds:
                menu = [(name, command.help[:256]) for name, command in self.app.features.commands.items()]
                port.soon(self.bot.set_my_commands(menu))
            # Ids start anew after a quiet week, so an offset is dropped once it has confirmed its updates.
            offset, seconds = updates[-1]["update_id"] + 1 if updates else 0, POLL_SECONDS

    async def _poll(self, offset: int, seconds: int) -> Any:
        """Not with `get_updates`, where one update that the library cannot parse fails the whole batch."""
        query = urlencode({"offset": offset, "timeout": seconds, "allowed_updates": json.dumps(UPDATES)})
        url = f"{self.bot.base_url}/getUpdates?{query}"
        try:
            return await self.bot.request.post(url, read_timeout=seconds + GRACE_SECONDS)
        except errors.Conflict as conflict:
            if "webhook is active" not in conflict.message:
                raise
        log.warning("Removing the bot's webhook, which keeps its messages from agentd")
        await self.bot.delete_webhook()
        return []

    async def _take(self, port: Port, update: telegram.Update, me: telegram.User, sync: bool) -> None:
        if update.callback_query:
            await self._tap(port, update.callback_query)
        elif (sent := update.effective_message) and (sent.migrate_to_chat_id or sent.migrate_from_chat_id):
            await self._move(sent.migrate_from_chat_id or sent.chat_id, sent.migrate_to_chat_id or sent.chat_id)
        elif sent:
            is_piece = telegram_updates.continues(sent, self.unfinished)
            if message := telegram_updates.read(
                sent, me, self.app.features.commands, bool(update.edited_message), is_piece
            ):
                await port.accept(message, sync)
                if is_piece or (message.unfinished and not message.private):
                    self.unfinished = sent if message.unfinished else None

    async def _tap(self, port: Port, tap: telegram.CallbackQuery) -> None:
        command, answer = tap.data or "", "This button has expired."
        if command.startswith("#"):
            command = await asyncio.to_thread(self.buttons.get, command)
        if tap.message and command:
            message = Message(
                id=f"tap {tap.message.message_id} {tap.from_user.id}",
                address=telegram_updates.address_of(tap.message),
                user=str(tap.from_user.id),
                name=tap.from_user.full_name,
                text=command,
                private=tap.message.chat.type == "private",
                tapped=True,
            )
            answer = "Only the owner can answer this." if await port.accept(message) == "refused" else ""
        port.soon(tap.answer(answer))
        if not answer:
            port.soon(tap.edit_message_reply_markup(None))

    async def _move(self, old: int, new: int) -> None:
        await asyncio.to_thread(self.channels.move_group, f"telegram:{old}", f"telegram:{new}")

    async def _to(self, address: str, method: Callable[..., Awaitable[Any]], **fields: Any) -> Any:
        chat, _, topic = address.partition(":")
        try:
            return await method(chat_id=int(chat), message_thread_id=int(topic) if topic else None, **fields)
        except errors.ChatMigrated as migration:
            await self._move(int(chat), migration.new_chat_id)
            return await method(chat_id=migration.new_chat_id, **fields)

    def split(self, markdown: str) -> list[Part]:
        return telegram_text.split(markdown)

    async def send(self, address: str, part: Part, buttons: Sequence[Button] = ()) -> float:
        rows = [[telegram.InlineKeyboardButton(each.label, callback_data=await self._data(each))] for each in buttons]
        keyboard = telegram.InlineKeyboardMarkup(rows) if rows else None
        send = partial(self._to, address, self.bot.send_message, reply_markup=keyboard, link_preview_options=NO_PREVIEW)
        try:
            sent = await send(**_fields(part))
        except errors.BadRequest:
            if not part[1]:
                raise
            for plain in telegram_text.plain(part):
                sent = await send(**_fields(plain))
        return float(sent.message_id)

    async def mark_answered(self, address: str, position: float, part: Part, outcome: str) -> None:
        try:  # an edit that names no buttons removes them
            await self.preview(address, (f"{part[0]}\n\n— {outcome}", part[1]), str(int(position)))
        except errors.BadRequest:  # no room is left for the outcome
            await self.bot.edit_message_reply_markup(address.partition(":")[0], int(position))

    async def _data(self, button: Button) -> str:
        command = button.command.encode()
        if len(command) <= MAX_BUTTON_BYTES and not command.startswith(b"#"):
            return button.command
        data = f"#{hashlib.sha256(command).hexdigest()[:32]}"
        await asyncio.to_thread(self.buttons.put, data, button.command)
        return data

    async def send_file(self, address: str, name: str, content: bytes) -> None:
        if PurePath(name).suffix.lower() in (".jpg", ".jpeg", ".png", ".webp") and len(content) <= MAX_PHOTO_BYTES:
            with suppress(errors.BadRequest):  # such as a very tall screenshot, which goes as a file
                await self._to(address, self.bot.send_photo, photo=content, filename=name)
                return
        await self._to(address, self.bot.send_document, document=content, filename=name)

    async def fetch(self, attachment: Attachment) -> bytes:
        file = await self.bot.get_file(attachment.reference)
        return await self.bot.request.retrieve(str(file.file_path))

    async def acknowledge(self, message: Message) -> None:
        await self.typing(message.address)

    async def typing(self, address: str) -> None:
        await self._to(address, self.bot.send_chat_action, action="typing")

    async def preview(self, address: str, part: Part, id: str | None) -> str | None:
        """By edits, since Android disables its Send button for as long as a bot's draft is shown."""
        fields = {**_fields(part), "link_preview_options": NO_PREVIEW}
        if not id:
            return str((await self._to(address, self.bot.send_message, **fields)).message_id)
        try:
            await self.bot.edit_message_text(chat_id=address.partition(":")[0], message_id=int(id), **fields)
        except errors.BadRequest as refusal:
            if "not modified" not in refusal.message:
                raise
        return id

    async def delete(self, address: str, id: str) -> None:
        with suppress(errors.ChatMigrated):
            await self.bot.delete_message(address.partition(":")[0], int(id))

    def pace(self, address: str) -> float:
        return 3.5 if address.startswith("-") else 1.2


def _fields(part: Part) -> dict[str, Any]:
    return {"text": part[0], "entities": [telegram.MessageEntity(**each.to_dict()) for each in part[1]] or None}
