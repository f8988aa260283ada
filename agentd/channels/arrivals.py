"""From a platform's message to the intake: who is let in, and the slow way for files and messages in pieces."""

import time
from pathlib import Path
from typing import Any

from agentd.channels import voice
from agentd.channels.access import ChannelAccess, Standing
from agentd.channels.adapter import Attachment, Message, Verdict
from agentd.channels.links import Links
from agentd.durable import Batch, Context, Kind, Verbatim
from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.intake import COMMAND, Incoming, admit, store_file, store_once

# One for each message that waits in a sender's list. The newest takes the whole list, so an album is one message.
ARRIVAL = Kind("arrival", queue="gateway", quiet=True)
GATHER_SECONDS = 0.8


class Arrivals:
    def __init__(self, app: Core) -> None:
        self.app = app
        self.roster = app.part(ChannelAccess)

    def accept(self, channel: str, message: Message) -> tuple[Verdict, str | None]:
        """Store it or turn it away. The text is an answer to one that was turned away."""
        account, route = f"{channel}:{message.user}", f"{channel}:{message.address}"
        standing = self.roster.standing(account, route)
        command = COMMAND.fullmatch(message.text.strip())
        if standing.is_owner:
            is_let_in = (
                message.private or bool(standing.group) or (command is not None and command[1].lower() == "group")
            )
        else:
            is_let_in = not message.private and bool(standing.group) and not message.tapped

        def fill(tx: Batch) -> str | None:
            if is_let_in:
                is_command = bool(command and command[1].lower() in self.app.features.commands)
                self._store(tx, route, message, standing, at_once=is_command)
            elif standing.is_owner:
                return "I do not answer in this group yet. Send me the command `/group allow` here."
            elif message.private and not message.tapped:
                return self.roster.offer_code(tx, account, message.name, route)
            return None

        # A refusal is on record too, or a redelivery after pairing would be obeyed.
        answer, is_new = store_once(self.app, f"arrival {route} {message.id}", fill)
        if not is_let_in:
            return "refused", answer if is_new else None
        return "new" if is_new else "repeated", None

    def _store(self, tx: Batch, route: str, message: Message, standing: Standing, at_once: bool) -> None:
        if message.private:
            tx.redis("SET", "latest-private-chat", standing.conversation)
            self.roster.note_account(tx, f"{route.partition(':')[0]}:{message.user}", route)
        else:
            self.roster.note_group(standing.conversation, route)
        if message.unreadable:
            text = f"I cannot read this kind of content ({message.unreadable}). Send it as text, a picture or a file."
            self.app.chats.notify(tx, standing.conversation, text, route)
            if not (message.text or message.quoted or message.attachments):
                return
        waiting = f"arriving:{route}:{message.user}"
        is_slow = message.attachments or message.unfinished
        if at_once or not (is_slow or self.app.engine.query("EXISTS", waiting)):
            self._admit(tx, route, message, standing, [])
            return
        tx.redis("RPUSH", waiting, tx.encode(message))
        input = {"list": waiting, "route": route, "id": message.id}
        at = time.time() + GATHER_SECONDS if message.unfinished else None
        tx.spawn(ARRIVAL, input, at=at, key=waiting, conversation=standing.conversation, subject=route)

    def _admit(self, tx: Batch, route: str, message: Message, standing: Standing, files: list[Path]) -> None:
        incoming = Incoming(
            standing.conversation,
            message.text,
            route=route,
            sender="owner" if standing.is_owner else "guest",
            name=message.name,
            private=None if message.private else standing.group == "private",
            quoted=message.quoted,
            quotes_me=message.quotes_me,
            files=files,
            position=message.position,
            as_of=message.sent_at,
        )
        try:
            admit(self.app, tx, incoming)
        except UserError as problem:
            self.app.chats.say(tx, standing.conversation, str(problem), route)

    def gather(self, ctx: Context) -> None:
        messages = [Message.model_validate_json(text) for text in ctx.step("take", self._take, ctx)]
        fetched = [
            [ctx.step("fetch", self._fetch, ctx, message, attachment) for attachment in message.attachments]
            for message in messages
        ]
        if messages:
            ctx.step("admit", self._join, ctx, messages, fetched)

    def _take(self, ctx: Context) -> list[str]:
        waiting: list[str] = list(map(Verbatim, self.app.engine.query("LRANGE", ctx.input["list"], 0, -1)))
        return waiting if waiting and Message.model_validate_json(waiting[-1]).id == ctx.input["id"] else []

    def _standing(self, ctx: Context, message: Message) -> Standing:
        route = ctx.input["route"]
        return self.roster.standing(f"{route.partition(':')[0]}:{message.user}", route)

    def _fetch(self, ctx: Context, message: Message, attachment: Attachment) -> dict[str, Any]:
        """What it adds to the message: `text`, `quoted` or a `file`."""
        standing = self._standing(ctx, message)
        try:
            if attachment.kind != "quote" and not standing.is_owner:
                raise UserError("Only the owner can send me files.")
            link, _ = self.app.part(Links).find(ctx.input["route"])
            content = link.run(ctx, lambda: link.channel.fetch(attachment))
            if attachment.kind == "file":
                return {"file": store_file(self.app, attachment.name, content)}
            if attachment.kind == "quote":
                return {"quoted": content.decode()}
            field = "quoted" if message.forwarded or attachment.quoted else "text"
            return {field: voice.transcribe(self.app.settings.voice.model, content)}
        except (UserError, OSError) as error:
            text = f"I could not take `{attachment.name}`. {explain(error)}"
            self.app.chats.notify(ctx.tx, standing.conversation, text, ctx.input["route"], outside=True)
            return {}

    def _join(self, ctx: Context, messages: list[Message], fetched: list[list[dict[str, Any]]]) -> None:
        ctx.tx.redis("LTRIM", ctx.input["list"], len(messages), -1)
        pieces = [piece for message, its in zip(messages, fetched, strict=True) for piece in (dict(message), *its)]
        text, quoted = ("\n".join(piece[field] for piece in pieces if piece.get(field)) for field in ("text", "quoted"))
        files = [Path(piece["file"]) for piece in pieces if "file" in piece]
        if text or quoted or files:
            whole = messages[-1].model_copy(update={"text": text, "quoted": quoted})
            self._admit(ctx.tx, ctx.input["route"], whole, self._standing(ctx, whole), files)
