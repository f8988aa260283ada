"""Delivers a message to a channel, a part at a time. A part is sent again if its confirmation was lost."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentd.channels.links import Link, Links
from agentd.channels.previews import Previews
from agentd.channels.service import ChannelService
from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.models import DELIVERY, AnswerMark, Button, ChatMessage
from agentd.safety.boundary import Boundary
from agentd.storage.home import Home


class Outbox:
    def __init__(self, home: Home, channels: ChannelService, links: Links, previews: Previews) -> None:
        self.home = home
        self.channels = channels
        self.links = links
        self.previews = previews

    def deliver(self, ctx: Context, message: ChatMessage) -> None:
        link, address = self.links.find(message.route)
        # A message with no run answers a command. It is always sent, since that command may have closed the group.
        if message.run and self.channels.is_closed(message.route):
            raise UserError("That chat is no longer paired or allowed.")
        channel, text = link.ready(), message.text
        if message.buttons:
            text = text or "…"
        elif message.notice:  # not a question, which quotes what it asks about, nor the model's own words
            text = channel.respell(text)
        parts = channel.split(text)

        def send(part: Any, number: int) -> None:
            if number == 1 and not message.notice:
                id = link.run(ctx, lambda: self._replace_preview(link, address, message, part))
                if id:
                    self.channels.store.remove_preview(ctx.tx, message.route, id)
                    return
            buttons = message.buttons if number == len(parts) else ()
            position = link.run(ctx, lambda: self._send(link, address, part, buttons))
            if buttons:
                self.channels.chats.note_delivery(ctx.tx, message.route, message.id, position)

        def send_file(file: Path) -> None:
            content = Boundary.around(self.home).read(file)
            link.run(ctx, lambda: channel.send_file(address, file.name, content))

        for number, part in enumerate(parts, 1):
            ctx.step("part", send, part, number)
        for file in message.files:
            ctx.step("file", send_file, Path(file))
        ctx.engine.sync()  # until then a power cut would make the last part repeat

    def mark_answered(self, ctx: Context, mark: AnswerMark) -> None:
        """The question may have been deleted, or its chat closed, so a refusal is no failure."""
        if not (position := self.channels.chats.delivered_at(mark.route, mark.message)):
            return
        ctx.sync()
        with suppress(UserError):
            link, address = self.links.find(mark.route)
            channel = link.ready()
            part = channel.split(mark.text)[-1]
            link.run(ctx, lambda: channel.mark_answered(address, position, part, mark.outcome))

    async def _send(self, link: Link, address: str, part: Any, buttons: Sequence[Button]) -> float | None:
        position = await link.channel.send(address, part, buttons)
        self.previews.displace(f"{link.name}:{address}")
        return position

    async def _replace_preview(self, link: Link, address: str, message: ChatMessage, part: Any) -> str | None:
        """Turn the preview into the reply and return its id, or None if the reply has to be sent anew."""
        with suppress(UserError):
            id = await self.previews.end(message.route, message.run, message.interim)
            if id:
                is_done = await link.call(link.channel.finish(address, part, id))
                return id if is_done else None
        return None

    def problems(self) -> list[str]:
        """The newest failure in each chat."""
        failed = self.channels.store.engine.runs(20, kind=DELIVERY.name, status="failed")
        return [
            f"A message to {route} was not delivered. {run.error} `agentd runs retry {run.id}` sends it again."
            for route, run in {run.subject: run for run in reversed(failed)}.items()
        ]
