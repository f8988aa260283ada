"""Reads Telegram's messages as ours."""

import hashlib
import mimetypes
import re
from collections.abc import Container

import telegram

from agentd.channels.adapter import Attachment, Message

# Clients cut a long paste into messages of at most 4,096 characters, at a break that may come well before that.
MAYBE_CUT = 3000
PIECE_SECONDS = 2  # between the pieces of an album or a paste


def address_of(message: telegram.MaybeInaccessibleMessage) -> str:
    is_in_topic = isinstance(message, telegram.Message) and message.is_topic_message
    return f"{message.chat.id}:{getattr(message, 'message_thread_id', '')}" if is_in_topic else str(message.chat.id)


def continues(message: telegram.Message, unfinished: telegram.Message | None) -> bool:
    """Whether it is more of an album or a paste. In a group, only the first piece names the bot."""
    if not unfinished or (address_of(message), message.from_user) != (address_of(unfinished), unfinished.from_user):
        return False
    return 0 <= (message.date - unfinished.date).total_seconds() <= PIECE_SECONDS


def read(
    message: telegram.Message, me: telegram.User, commands: Container[str], is_edit: bool, is_piece: bool
) -> Message | None:
    """None if it is not for the bot, or says nothing."""
    if not (sender := message.from_user) or sender.is_bot or (is_edit and not (message.text or message.caption)):
        return None
    words, replied = _words(message), message.reply_to_message
    if replied and replied.forum_topic_created:  # every message in a topic is a reply to its start
        replied = None
    is_private, is_forwarded = message.chat.type == "private", bool(message.forward_origin or message.via_bot)
    text, is_addressed = ("", False) if is_forwarded else _without_name(words, str(me.username), commands)
    is_reply_to_me = bool(replied and replied.from_user and replied.from_user.id == me.id)
    if text is None or not (is_private or is_addressed or is_reply_to_me or is_piece):
        return None
    attachments = [] if is_edit else _attachments(message)
    if not (words or attachments):
        return None
    quoted = [message.quote.text] if message.quote else [_words(replied)] if replied else []
    if is_forwarded:
        quoted.append(f"Forwarded from {_origin(message)}:\n{words}")
    if replied and not is_edit and not is_reply_to_me:
        attachments += [file for file in _attachments(replied) if file.kind == "file"]
    if is_edit and text and not text.startswith("/"):
        text = f"(Correcting an earlier message) {text}"
    return Message(
        # An edit that left the words alone is the same message.
        id=f"{message.message_id} {hashlib.sha256(words.encode(errors='replace')).hexdigest()[:12]}",
        address=address_of(message),
        user=str(sender.id),
        name=sender.full_name,
        text=text,
        private=is_private,
        quoted="\n\n".join(filter(None, quoted)),
        quotes_me=is_reply_to_me and not is_forwarded,
        attachments=tuple(attachments),
        forwarded=is_forwarded,
        unfinished=bool(message.media_group_id) or is_forwarded or len(words) > MAYBE_CUT,
    )


def _without_name(text: str, username: str, commands: Container[str]) -> tuple[str | None, bool]:
    """The text, or None for another bot's command, and whether it is addressed to this one."""
    if command := re.match(r"(/\w+)(?:@(\w+))?(?=\s|$)", text):
        if (command[2] or username).lower() != username.lower():
            return None, False
        text = "/help" if command[1] == "/start" else command[1] + text[command.end() :]
        return text, bool(command[2]) or command[1][1:].lower() in commands
    name = rf"(?<!\w)@{re.escape(username)}\b"
    return re.sub(rf"(?i)^{name}[\s,:]*", "", text) or text, bool(re.search(name, text, re.IGNORECASE))


def _words(message: telegram.Message) -> str:
    if place := message.location:
        return f"(A location) {message.venue.title if message.venue else ''} {place.latitude}, {place.longitude}"
    if contact := message.contact:
        return f"(A contact) {contact.first_name} {contact.last_name or ''} {contact.phone_number}"
    if message.sticker:
        return f"(A sticker) {message.sticker.emoji or ''}"
    links = [f"\n{entity.url}" for entity in (*message.entities, *message.caption_entities) if entity.url]
    return (message.text or message.caption or "") + "".join(links)


def _attachments(message: telegram.Message) -> list[Attachment]:
    if message.photo:
        return [Attachment(name="photo.jpg", reference=message.photo[-1].file_id)]
    if spoken := message.voice or message.video_note:
        return [Attachment(name="voice note", reference=spoken.file_id, kind="voice")]
    if file := message.document or message.video or message.audio:
        name = file.file_name or f"file{mimetypes.guess_extension(file.mime_type or '') or ''}"
        return [Attachment(name=name, reference=file.file_id)]
    return []


def _origin(message: telegram.Message) -> str:
    match message.forward_origin:
        case telegram.MessageOriginUser(sender_user=user):
            return user.full_name
        case telegram.MessageOriginHiddenUser(sender_user_name=name):
            return name
        case telegram.MessageOriginChannel(chat=chat) | telegram.MessageOriginChat(sender_chat=chat):
            return str(chat.effective_name)
    return "a bot"
