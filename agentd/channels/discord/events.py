"""Reads Discord's messages and interactions as our messages."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from discord.utils import snowflake_time

from agentd.channels.adapter import Attachment, Message

Json = dict[str, Any]
USER_TYPES = (0, 19)  # a message and a reply; other types are notices
VOICE_FLAG = 1 << 13


@dataclass(frozen=True)
class Chat:
    address: str  # a thread's is its parent's id, then `:` and its own
    private: bool


@dataclass
class Bot:
    id: str = ""
    roles: set[str] = field(default_factory=set)  # each server gives it a role of its name, which people mention too


def time_of(id: str) -> float:
    return snowflake_time(int(id)).timestamp()


def name_of(user: Json) -> str:
    return str(user.get("global_name") or user.get("username") or "Someone")


def content(event: Json) -> str:
    """Its words, with those of its stickers, its poll and a bot's cards. A link's preview is left out."""
    text = event.get("content") or ""
    for user in event.get("mentions", ()):
        text = text.replace(f"<@{user['id']}>", f"@{name_of(user)}")
    lines = [text, *(f"(A sticker: {sticker['name']})" for sticker in event.get("sticker_items", ()))]
    if poll := event.get("poll"):
        lines.append(f"(A poll) {poll['question'].get('text', '')}")
        lines += [f"- {answer['poll_media'].get('text', '')}" for answer in poll["answers"]]
    for card in event.get("embeds", ()):
        if card.get("type") == "rich" and not (card.get("url") and card["url"] in text):
            lines += [card.get("title", ""), card.get("description", "")]
            lines += [f"{each['name']}: {each['value']}" for each in card.get("fields", ())]
    return "\n".join(filter(None, lines))


def read(event: Json, chat: Chat, bot: Bot, commands: Container[str]) -> Message | None:
    """None if it is not for the bot."""
    if event["author"].get("bot") or event.get("webhook_id") or event["type"] not in USER_TYPES:
        return None
    raw, replied = event.get("content") or "", event.get("referenced_message") or {}
    mention = "|".join([f"<@!?{bot.id}>", *(f"<@&{role}>" for role in bot.roles)])
    words = re.sub(rf"^\s*(?:{mention})[\s,:]*", "", raw)
    command = re.match(r"/(\w+)(\s|$)", words)
    quotes_me = replied.get("author", {}).get("id") == bot.id
    if not (chat.private or quotes_me or re.search(mention, raw) or (command and command[1].lower() in commands)):
        return None
    text = content(event | {"content": words, "embeds": []})
    quotes = [each["message"] for each in event.get("message_snapshots", ())] + ([replied] if replied else [])
    files = _files(event) + [file for quote in quotes for file in _files(quote, quoted=True)]
    is_empty = not (text or files or quotes)
    return Message(
        id=event["id"],
        address=chat.address,
        user=event["author"]["id"],
        name=name_of(event["author"]),
        text="(a mention, and nothing more)" if is_empty and raw else text,
        private=chat.private,
        quoted="\n\n".join(f"{name_of(quote.get('author', {}))}: {content(quote)}" for quote in quotes),
        quotes_me=quotes_me,
        attachments=tuple(files),
        unreadable="a type that is new to me" if is_empty and not raw else "",
        position=int(event["id"]),
        sent_at=time_of(event["id"]),
    )


def corrected(message: Message, edited: str) -> Message:
    text = message.text if message.text.startswith("/") else f"(Correcting an earlier message) {message.text}"
    return message.model_copy(update={"id": f"{message.id} {edited}", "text": text, "attachments": ()})


def _files(event: Json, quoted: bool = False) -> list[Attachment]:
    is_voice = event.get("flags", 0) & VOICE_FLAG
    return [
        Attachment(name=file["filename"], reference=file["url"], kind="voice" if is_voice else "file", quoted=quoted)
        for file in event.get("attachments", ())
    ]


def slash_command(event: Json, chat: Chat) -> Message:
    words = [event["data"]["name"], *(option["value"] for option in event["data"].get("options", ()))]
    return _interaction(event, chat, id=event["id"], text="/" + " ".join(words), sent_at=time_of(event["id"]))


def tap(event: Json, chat: Chat, command: str) -> Message:
    return _interaction(event, chat, id=f"tap {event['message']['id']} {_user(event)['id']}", text=command, tapped=True)


def label_of(event: Json) -> str:
    buttons = (button for row in event["message"]["components"] for button in row["components"])
    return next(
        (button["label"] for button in buttons if button["custom_id"] == event["data"]["custom_id"]), "Answered"
    )


def _user(event: Json) -> Json:
    return dict(event.get("user") or event["member"]["user"])


def _interaction(event: Json, chat: Chat, **fields: Any) -> Message:
    user = _user(event)
    return Message(address=chat.address, private=chat.private, user=user["id"], name=name_of(user), **fields)
