"""Takes in events, and reads known conversations back, since Discord keeps events for a few minutes only."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import discord

from agentd.channels.adapter import Attachment, Message, Port, Unavailable, Verdict, skipping_unreadable
from agentd.channels.discord import events
from agentd.channels.discord.client import MISSING_INTENT, REQUEST_TIMEOUT, Json
from agentd.channels.discord.events import Bot, Chat
from agentd.channels.discord.gateway import Gateway
from agentd.channels.store import HistoryStore
from agentd.loop.intake import store_once

if TYPE_CHECKING:
    from agentd.channels.discord.adapter import Discord

READ_BACK_SECONDS = 180
OVERLAP_SECONDS = 60  # Discord's servers may disagree a little about the time
MAX_EDIT_AGE = 3600  # pinning a message that was edited long ago sends it again
MAX_REMEMBERED = 1000
PAGE_SIZE = 100
DIRECT, THREADS = 1, (10, 11, 12)  # types of channel
COMMAND, TAP = 2, 3  # types of interaction
REPLY, UPDATE = 4, 7  # types of answer to one
EPHEMERAL = 64
log = logging.getLogger(__name__)


class Receiver:
    def __init__(self, adapter: "Discord") -> None:
        self.adapter, self.app, self.client = adapter, adapter.app, adapter.client
        self.store = HistoryStore(self.app.engine, "discord")
        self.gateway = Gateway(self.client)
        self.bot = Bot()
        self._chats: dict[str, Chat] = {}
        self._texts: dict[str, int] = {}  # the hashes of recent messages, to tell whether an edit changed them
        self._has_commands = self._has_warned = False
        self._is_open = asyncio.Event()

    async def listen(self, port: Port) -> None:
        self.bot.id = (await self.client.me())["id"]
        application, has_content = await self.client.application_of_bot()
        self.client.ask_for_content(has_content)  # asking without the right would close the connection
        await asyncio.to_thread(self.store.start, self.client.now)
        if not has_content and not self._has_warned:
            await asyncio.to_thread(self._name_missing_intent)
        if not self._has_commands:
            port.soon(self._register_commands(application))
        self._is_open.clear()
        tasks = [asyncio.create_task(self.gateway.receive(lambda type, event: self._handle(port, type, event)))]
        tasks.append(asyncio.create_task(self._keep_reading_back(port)))
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()

    def _name_missing_intent(self) -> None:
        log.warning(MISSING_INTENT)
        chats = self.app.chats
        store_once(self.app, f"discord intent {self.bot.id}", lambda tx: chats.notify(tx, None, MISSING_INTENT))
        self._has_warned = True

    async def _register_commands(self, application: str) -> None:
        """Only if they differ, since Discord limits how often they may be written."""
        option = {"type": 3, "name": "text", "description": "What follows the command"}
        wanted = {name: command.help[:100] for name, command in self.app.features.commands.items()}
        path, ids = "/applications/{id}/commands", {"id": application}
        if wanted != {each["name"]: each["description"] for each in await self.client.call("GET", path, ids)}:
            commands = [{"name": name, "description": help, "options": [option]} for name, help in wanted.items()]
            await self.client.call("PUT", path, ids, json=commands)
        self._has_commands = True

    async def _handle(self, port: Port, type: str, event: Json) -> None:
        if type in ("READY", "RESUMED"):
            self._is_open.set()
            await port.connected()
        elif type == "GUILD_CREATE":
            roles = event.get("roles", ())
            self.bot.roles |= {role["id"] for role in roles if role.get("tags", {}).get("bot_id") == self.bot.id}
        elif type in ("MESSAGE_CREATE", "MESSAGE_UPDATE", "INTERACTION_CREATE") and "channel_id" in event:
            if event.get("author", {}).get("bot") or not (chat := await self._chat(event["channel_id"])):
                return
            with skipping_unreadable():
                if type == "INTERACTION_CREATE":
                    await self._take_interaction(port, event, chat)
                else:
                    await self._take(port, event, chat, is_edit=type == "MESSAGE_UPDATE")

    async def _chat(self, id: str) -> Chat | None:
        """None if the bot may not see it."""
        if id not in self._chats:
            try:
                found = await self.client.call("GET", "/channels/{channel_id}", {"channel_id": id})
            except (discord.Forbidden, discord.NotFound) as error:
                log.info("Cannot see %s: %s", id, error)
                return None
            address = f"{found['parent_id']}:{id}" if found["type"] in THREADS else id
            self._chats[id] = Chat(address, private=found["type"] == DIRECT)
        return self._chats[id]

    async def _take(self, port: Port, event: Json, chat: Chat, is_edit: bool = False) -> Verdict | None:
        edited = event.get("edited_timestamp")
        if is_edit and not (edited and datetime.fromisoformat(edited).timestamp() > self.client.now - MAX_EDIT_AGE):
            return None
        if not (message := events.read(event, chat, self.bot, self.app.features.commands)):
            return None
        words = hash(message.text)
        if is_edit:
            if self._texts.get(event["id"]) == words:
                return None
            message = events.corrected(message, str(edited))
        joins_a_thread = ":" in chat.address and not message.text.startswith("/")
        if joins_a_thread and not await asyncio.to_thread(self.app.chats.exists, f"discord:{chat.address}"):
            so_far = Attachment(name="the thread", reference=f"{chat.address}:{event['id']}", kind="quote")
            message = message.model_copy(update={"attachments": (so_far, *message.attachments)})
        if (verdict := await self._accept(port, message)) == "new":
            self._texts[event["id"]] = words
            if len(self._texts) > MAX_REMEMBERED:
                del self._texts[next(iter(self._texts))]
        return verdict

    async def _accept(self, port: Port, message: Message) -> Verdict:
        if (verdict := await port.accept(message)) != "refused":
            await asyncio.to_thread(self.store.add, message.address, message.sent_at or self.client.now)
        return verdict

    async def _take_interaction(self, port: Port, event: Json, chat: Chat) -> None:
        """Discord shows an error unless each is answered within three seconds."""
        refusal = {"type": REPLY, "data": {"content": "Only the owner can do this.", "flags": EPHEMERAL}}
        if event["type"] == COMMAND:
            await self._accept(port, events.slash_command(event, chat))
            # Without its argument, which may be a secret.
            answer = {"type": REPLY, "data": {"content": f"`/{event['data']['name']}`", "flags": EPHEMERAL}}
        elif event["type"] != TAP:
            return
        elif not (command := await asyncio.to_thread(self.adapter.command_of, event["data"]["custom_id"])):
            answer = {"type": REPLY, "data": {"content": "This button has expired.", "flags": EPHEMERAL}}
        elif await port.accept(events.tap(event, chat, command)) == "refused":
            answer = refusal
        else:
            answer = {
                "type": UPDATE,
                "data": self.adapter.answered(event["message"]["content"], events.label_of(event)),
            }
        ids = {"webhook_id": event["id"], "webhook_token": event["token"]}
        port.soon(self.client.call("POST", "/interactions/{webhook_id}/{webhook_token}/callback", ids, json=answer))

    async def _keep_reading_back(self, port: Port) -> None:
        await asyncio.wait_for(self._is_open.wait(), REQUEST_TIMEOUT)
        await self._read_back(port)
        while True:
            await asyncio.sleep(READ_BACK_SECONDS)
            if await self._read_back(port):
                raise Unavailable("The connection answered heartbeats, but messages did not come through it.")

    async def _read_back(self, port: Port) -> bool:
        """Take what was written since the last time. Says whether any of it was new."""
        await self.client.call("GET", "/users/@me")  # for the time
        started, verdicts = self.client.now, []
        oldest = await asyncio.to_thread(self.store.read_until, started) - OVERLAP_SECONDS
        # A chat that was just paired is not among the known ones, since its messages were refused.
        private = await asyncio.to_thread(self.adapter.channels.owner_chats, "discord")
        for address in sorted(private | await asyncio.to_thread(self.store.addresses)):
            id = address.rpartition(":")[2]
            if (missed := await self._history(id, oldest)) and (chat := await self._chat(id)):
                for event in missed:
                    with skipping_unreadable():
                        verdicts.append(await self._take(port, event, chat))
        await asyncio.to_thread(self.store.set_read_until, started)
        return "new" in verdicts

    async def _history(self, id: str, oldest: float) -> list[Json]:
        """Oldest first, and nothing for a chat that the bot has left, or for a forum, which has only threads."""
        found: list[Json] = []
        after = discord.utils.time_snowflake(datetime.fromtimestamp(oldest, UTC))
        while True:
            try:
                page = await self.adapter.messages(id, after=after, limit=PAGE_SIZE)
            except Unavailable as error:
                if not error.after:
                    raise
                await asyncio.sleep(error.after)
                continue
            except discord.HTTPException as error:
                if error.status == 401:
                    raise
                log.info("Cannot read %s: %s", id, error)
                return found
            found += page
            if len(page) < PAGE_SIZE:
                return found
            after = page[-1]["id"]
