"""Discord: what the bot sends. `receiver` has what it takes in."""

import asyncio
import hashlib
import io
import json
from collections.abc import Sequence
from typing import Any

from agentd.channels.adapter import Attachment, Channel, Message, Port
from agentd.channels.discord import SPEC, events, text
from agentd.channels.discord.client import Client, Json, diagnose, download
from agentd.channels.discord.receiver import PAGE_SIZE, Receiver
from agentd.channels.store import ButtonStore
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.models import Button

MAX_QUOTED = 20_000
MAX_BUTTONS, ROW_LENGTH, MAX_LABEL_LENGTH, MAX_ID_LENGTH = 25, 5, 80, 100
SUPPRESS_EMBEDS = 4  # or Discord would fetch each link
QUIET = {"allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS}


class Discord(Channel[str]):
    def __init__(self, app: Core) -> None:
        super().__init__(app)
        self.client = Client(SPEC.settings_in(app.settings))
        self.buttons = ButtonStore(app.engine)
        self.receiver = Receiver(self)

    def diagnose(self, error: Exception) -> UserError:
        return diagnose(error)

    async def listen(self, port: Port) -> None:
        await self.receiver.listen(port)

    def split(self, markdown: str) -> list[str]:
        return text.split(markdown)

    async def _call(self, method: str, address: str, path: str, id: str = "", **options: Any) -> Any:
        """A thread is a channel of its own."""
        ids = {"channel_id": address.rpartition(":")[2], "id": id}
        return await self.client.call(method, "/channels/{channel_id}" + path, ids, **options)

    async def messages(self, address: str, **query: int | str) -> list[Json]:
        """Oldest first."""
        return sorted(await self._call("GET", address, "/messages", params=query), key=lambda each: int(each["id"]))

    async def send(self, address: str, part: str, buttons: Sequence[Button] = ()) -> int:
        shown = [await self._button(number, button) for number, button in enumerate(buttons[:MAX_BUTTONS])]
        rows = [{"type": 1, "components": shown[at : at + ROW_LENGTH]} for at in range(0, len(shown), ROW_LENGTH)]
        sent = await self._call("POST", address, "/messages", json={"content": part, "components": rows, **QUIET})
        return int(sent["id"])

    async def _button(self, number: int, button: Button) -> Json:
        """Its id is its number, since no two may be alike, and then its command or the key of a long one."""
        id = f"{number}={button.command}"
        if text.length(id) > MAX_ID_LENGTH:
            key = hashlib.sha256(button.command.encode()).hexdigest()[:32]
            await asyncio.to_thread(self.buttons.put, key, button.command)
            id = f"{number}#{key}"
        return {"type": 2, "style": 2, "label": text.clip(button.label, MAX_LABEL_LENGTH), "custom_id": id}

    def command_of(self, id: str) -> str:
        """Empty if the button has expired."""
        data = id.lstrip("0123456789")
        return data[1:] if data.startswith("=") else self.buttons.get(data[1:])

    def answered(self, part: str, outcome: str) -> Json:
        return {"content": f"{part}\n-# {text.clip(outcome, MAX_LABEL_LENGTH)}", "components": [], **QUIET}

    async def mark_answered(self, address: str, position: float, part: str, outcome: str) -> None:
        await self._call("PATCH", address, "/messages/{id}", str(int(position)), json=self.answered(part, outcome))

    async def send_file(self, address: str, name: str, content: bytes) -> None:
        payload = json.dumps({"attachments": [{"id": 0, "filename": name}], **QUIET})
        plain_name = "".join(each if each.isprintable() and each not in '"\\' else "_" for each in name)
        file = {"name": "files[0]", "value": io.BytesIO(content), "filename": plain_name}
        await self._call("POST", address, "/messages", form=[{"name": "payload_json", "value": payload}, file])

    async def fetch(self, attachment: Attachment) -> bytes:
        if attachment.kind != "quote":
            return await download(attachment.reference)
        address, _, before = attachment.reference.rpartition(":")
        earlier = await self.messages(address, before=before, limit=PAGE_SIZE)
        # A thread's first message is empty, and refers to the one that the thread was started from.
        said = [each if events.content(each) else each.get("referenced_message") or each for each in earlier]
        lines = [f"{events.name_of(each['author'])}: {events.content(each)}" for each in said]
        return "\n".join(lines)[-MAX_QUOTED:].encode()

    async def acknowledge(self, message: Message) -> None:
        await self.typing(message.address)

    async def typing(self, address: str) -> None:
        await self._call("POST", address, "/typing")

    async def preview(self, address: str, part: str, id: str | None) -> str | None:
        if not id:
            return str(await self.send(address, part))
        await self._call("PATCH", address, "/messages/{id}", id, json={"content": part, **QUIET})
        return id

    async def delete(self, address: str, id: str) -> None:
        await self._call("DELETE", address, "/messages/{id}", id)
