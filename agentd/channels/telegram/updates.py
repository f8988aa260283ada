"""Reads Telegram's messages as ours."""

import hashlib
import json
import mimetypes
import re
from collections.abc import Container
from typing import Any

import telegram

from agentd.channels.adapter import Attachment, Message
from agentd.channels.telegram import rich as telegram_rich

# Clients cut a long paste into messages of at most 4,096 characters, at a break that may come well before that.
MAYBE_CUT = 3000
PIECE_SECONDS = 2  # between the pieces of an album or a paste
DESCRIBED = ("poll", "checklist", "dice", "game", "invoice")  # the model gets these as Telegram describes them
UNREADABLE = ("story", "reply_to_story", "paid_media", "giveaway", "giveaway_winners")
# The fields of the messages that Telegram itself posts about a chat, which nobody expects an answer to.
SERVICE = re.compile(
    r"^(new|left|delete)_chat_|^(chat|video_chat|community_chat|poll_option|checklist_tasks|suggested_post)_"
    r"|_(created|changed|edited|closed|reopened|hidden|unhidden|added|allowed|triggered|completed|payment)$"
    r"|^(pinned_message|connected_website)$|gift"
)
Fields = dict[str, Any]


def parse(update: Fields, bot: telegram.Bot) -> telegram.Update:
    """A message that the library cannot parse is cut down to its plain parts, so that its sender gets an answer."""
    try:
        return telegram.Update.de_json(update, bot)
    except (TypeError, KeyError, ValueError, AttributeError):
        plain = ("message_id", "date", "chat", "from", "message_thread_id", "is_topic_message")
        kept = {name: value for name, value in update["message"].items() if name in plain}
        if words := update["message"].get("text") or update["message"].get("caption"):
            # Kept as a forward, so that someone else's words are not taken for the owner's.
            origin = {"type": "hidden_user", "date": kept["date"], "sender_user_name": "someone"}
            is_forwarded = {"forward_origin", "via_bot"} & set(update["message"])
            kept |= {"text": words, "forward_origin": origin if is_forwarded else None}
        return telegram.Update.de_json(update | {"message": kept | {"unparsed": True}}, bot)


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
    fields, replied = message.to_dict(), message.reply_to_message
    if not (sender := message.from_user) or sender.is_bot:
        return None
    if is_edit and not fields.keys() & {"text", "caption", "rich_message"}:  # such as a live location that moved
        return None
    words = _words(fields)
    if replied and replied.forum_topic_created:  # every message in a topic is a reply to its start
        replied = None
    is_private, is_forwarded = message.chat.type == "private", bool(message.forward_origin or message.via_bot)
    text, is_addressed = ("", False) if is_forwarded else _without_name(words, str(me.username), commands)
    is_reply_to_me = bool(replied and replied.from_user and replied.from_user.id == me.id)
    if text is None or not (is_private or is_addressed or is_reply_to_me or is_piece):
        return None
    attachments = [] if is_edit else _attachments(fields)
    if not (words or attachments) and any(SERVICE.search(name) for name, value in fields.items() if value is not False):
        return None
    # A reply to a message in another chat has that message's media, and the quoted words if any were chosen.
    original = replied.to_dict() if replied else fields.get("external_reply", {})
    quoted = [message.quote.text if message.quote else _words(original)]
    if is_forwarded:
        quoted.append(f"Forwarded from {_origin(message)}:\n{words}")
    unreadable = [name.replace("_", " ") for name in UNREADABLE if name in fields or name in original]
    if "unparsed" in fields or not (words or attachments or unreadable):
        unreadable.append("a type that is new to me")
    if is_reply_to_me and not any(quoted):
        quoted = [f"(A file) {file.name}" for file in _attachments(original)]
    elif not is_edit and not is_reply_to_me:
        attachments += [file.model_copy(update={"quoted": True}) for file in _attachments(original)]
    if "external_reply" in fields and not (any(quoted) or _attachments(original) or unreadable):
        unreadable.append("a message in another chat, of which no words were quoted")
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
        unreadable="" if is_edit else ", ".join(unreadable),
        position=message.message_id,
        sent_at=message.date.timestamp() + 1,  # the date is rounded down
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


def _words(message: Fields) -> str:
    if venue := message.get("venue"):
        return f"(A location) {venue['title']}, {venue['address']} {_coordinates(venue['location'])}"
    if place := message.get("location"):
        return f"(A location) {_coordinates(place)}"
    if contact := message.get("contact"):
        return f"(A contact) {contact['first_name']} {contact.get('last_name', '')} {contact['phone_number']}"
    if sticker := message.get("sticker"):
        return f"(A sticker) {sticker.get('emoji', '')}"
    if kind := next((kind for kind in DESCRIBED if kind in message), None):
        return f"(A {kind}) {json.dumps(message[kind], ensure_ascii=False)}"
    entities = (*message.get("entities", ()), *message.get("caption_entities", ()))
    links = [f"\n{entity['url']}" for entity in entities if "url" in entity]
    text = telegram_rich.markdown(message.get("rich_message")) or message.get("text") or message.get("caption") or ""
    return text + "".join(links)


def _coordinates(place: Fields) -> str:
    return f"{place['latitude']}, {place['longitude']}"


def _attachments(message: Fields) -> list[Attachment]:
    if rich := message.get("rich_message"):
        return [file for block in telegram_rich.media(rich) for file in _attachments(block)]
    if photo := message.get("photo"):
        return [Attachment(name="photo.jpg", reference=photo[-1]["file_id"])]
    if spoken := message.get("voice") or message.get("video_note") or message.get("voice_note"):
        return [Attachment(name="voice note", reference=spoken["file_id"], kind="voice")]
    if file := next(filter(None, map(message.get, ("document", "video", "audio", "animation"))), None):
        name = file.get("file_name") or f"file{mimetypes.guess_extension(file.get('mime_type', '')) or ''}"
        return [Attachment(name=name, reference=file["file_id"])]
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
