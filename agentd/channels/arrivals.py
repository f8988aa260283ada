"""From a platform's message to the intake. A message with files, or in several pieces, goes through a run first."""

import time
from pathlib import Path

from agentd.channels import voice
from agentd.channels.adapter import Attachment, Message, Verdict
from agentd.channels.links import Links
from agentd.channels.models import ARRIVAL, DELETION, Access, ArrivalInput, DeletionInput, Fetched
from agentd.channels.service import ChannelService
from agentd.durable import Batch, Context
from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.intake import COMMAND, Incoming, admit, holds_secret, store_file, store_once

GATHER_SECONDS = 0.8  # how long to wait for the next piece of a message


class Arrivals:
    def __init__(self, core: Core, channels: ChannelService, links: Links) -> None:
        self.core = core
        self.channels = channels
        self.store = channels.store
        self.links = links

    def accept(self, channel: str, message: Message, sync: bool = True) -> tuple[Verdict, str | None]:
        """Store the message or refuse it. The text, if any, is the answer to a refused one."""
        account, route = f"{channel}:{message.user}", f"{channel}:{message.address}"
        access = self.store.access(account, route)
        command = COMMAND.fullmatch(message.text.strip())
        if access.is_owner:
            is_allowed = (
                message.private or bool(access.group) or (command is not None and command[1].lower() == "group")
            )
        else:
            is_allowed = not message.private and bool(access.group) and not message.tapped

        def fill(tx: Batch) -> str | None:
            if is_allowed:
                is_command = bool(command and command[1].lower() in self.core.features.commands)
                self._store(tx, route, message, access, at_once=is_command)
            elif access.is_owner:
                return "I do not answer in this group yet. Send me the command `/group allow` here."
            elif message.private and not message.tapped:
                return self.channels.offer_code(tx, account, message.name, route)
            return None

        # A refusal is recorded too, or a redelivery after pairing would be obeyed.
        answer, is_new = store_once(self.core, _key(channel, message), fill, sync or not is_allowed)
        if not is_allowed:
            return "refused", answer if is_new else None
        return "new" if is_new else "repeated", None

    def confirm(self, channel: str, messages: list[Message]) -> None:
        """Wait until the messages that were accepted with `sync=False` are on disk."""
        if syncer := self.core.engine.syncer:
            syncer.confirm([_key(channel, message) for message in messages])

    def _store(self, tx: Batch, route: str, message: Message, access: Access, at_once: bool) -> None:
        if message.private:
            self.core.chats.set_default(tx, access.conversation)
            self.store.set_account(tx, route, _account(route, message))
        else:
            self.store.add_to_group(access.conversation, route)
        if message.unreadable:
            text = f"I cannot read this kind of content ({message.unreadable}). Send it as text, a picture or a file."
            self.core.chats.notify(tx, access.conversation, text, route)
            if not (message.text or message.quoted or message.attachments):
                return
        queue = self.store.queue_of(route, message.user)
        must_wait = message.attachments or message.unfinished
        if holds_secret(self.core, _incoming(route, message, access, [])):
            at_once = True  # the queue would store it
            if message.position is not None:  # a slash command on Slack leaves no message
                deletion = DeletionInput(route=route, id=message.id.partition(" ")[0])
                tx.spawn(DELETION, deletion, key=f"route:{route}", conversation=access.conversation, subject=route)
        if at_once or not (must_wait or self.store.has_queued(queue)):
            self._admit(tx, route, message, access, [])
            return
        self.store.enqueue(tx, queue, message)
        input = ArrivalInput(list=queue, route=route, id=message.id)
        at = time.time() + GATHER_SECONDS if message.unfinished else None
        tx.spawn(ARRIVAL, input, at=at, key=queue, conversation=access.conversation, subject=route)

    def _admit(self, tx: Batch, route: str, message: Message, access: Access, files: list[Path]) -> None:
        try:
            admit(self.core, tx, _incoming(route, message, access, files))
        except UserError as error:
            self.core.chats.say(tx, access.conversation, str(error), route)

    def delete(self, ctx: Context, input: DeletionInput) -> None:
        def delete() -> None:
            try:
                link, address = self.links.find(input.route)
                link.run(ctx, lambda: link.channel.delete(address, input.id))
            except UserError:
                text = "I may not delete your message here, and it may hold a secret. Please delete it yourself."
                self.core.chats.say(ctx.tx, str(ctx.run.conversation), text, input.route)

        ctx.step("delete", delete)

    def gather(self, ctx: Context, input: ArrivalInput) -> None:
        messages = [Message.model_validate_json(text) for text in ctx.step("take", self._take, input)]
        fetched = [
            [ctx.step("fetch", self._fetch, ctx, input.route, message, each) for each in message.attachments]
            for message in messages
        ]
        if messages:
            ctx.step("admit", self._join, ctx, input, messages, fetched)

    def _take(self, input: ArrivalInput) -> list[str]:
        """The whole queue if this run's message is the newest. Otherwise a later run takes it."""
        queued = self.store.queued(input.list)
        return queued if queued and Message.model_validate_json(queued[-1]).id == input.id else []

    def _fetch(self, ctx: Context, route: str, message: Message, attachment: Attachment) -> Fetched:
        access = self.store.access(_account(route, message), route)
        try:
            if attachment.kind != "quote" and not access.is_owner:
                raise UserError("Only the owner can send me files.")
            link, _ = self.links.find(route)
            content = link.run(ctx, lambda: link.channel.fetch(attachment))
            if attachment.kind == "file":
                return {"file": str(store_file(self.core, attachment.name, content))}
            if attachment.kind == "quote":
                return {"quoted": content.decode()}
            words = voice.transcribe(self.core.settings.voice.model, content)
            return {"quoted": words} if message.forwarded or attachment.quoted else {"text": words}
        except (UserError, OSError) as error:
            text = f"I could not take `{attachment.name}`. {explain(error)}"
            self.core.chats.notify(ctx.tx, access.conversation, text, route, outside=True)
            return {}

    def _join(self, ctx: Context, input: ArrivalInput, messages: list[Message], fetched: list[list[Fetched]]) -> None:
        self.store.dequeue(ctx.tx, input.list, len(messages))
        pieces: list[Fetched] = []
        for message, attachments in zip(messages, fetched, strict=True):
            pieces += [{"text": message.text, "quoted": message.quoted}, *attachments]
        text = "\n".join(piece["text"] for piece in pieces if piece.get("text"))
        quoted = "\n".join(piece["quoted"] for piece in pieces if piece.get("quoted"))
        files = [Path(piece["file"]) for piece in pieces if "file" in piece]
        if text or quoted or files:
            whole = messages[-1].model_copy(update={"text": text, "quoted": quoted})
            access = self.store.access(_account(input.route, whole), input.route)
            self._admit(ctx.tx, input.route, whole, access, files)


def _incoming(route: str, message: Message, access: Access, files: list[Path]) -> Incoming:
    return Incoming(
        access.conversation,
        message.text,
        route=route,
        sender="owner" if access.is_owner else "guest",
        name=message.name,
        private=None if message.private else access.group == "private",
        quoted=message.quoted,
        quotes_me=message.quotes_me,
        files=files,
        position=message.position,
        as_of=message.sent_at,
        tapped=message.tapped,
    )


def _key(channel: str, message: Message) -> str:
    return f"arrival {channel}:{message.address} {message.id}"


def _account(route: str, message: Message) -> str:
    return f"{route.partition(':')[0]}:{message.user}"
