"""Reads Slack's events as our messages."""

import re
from collections.abc import Container
from typing import Any

from agentd.channels.adapter import Attachment, Message
from agentd.channels.slack.blocks import content, is_shared, words

Event = dict[str, Any]
USER_SUBTYPES = (None, "file_share", "thread_broadcast", "me_message")  # other subtypes are notices


def address_of(channel: str, thread: str | None) -> str:
    return f"{channel}:{thread}" if thread else channel


def is_direct(channel: str) -> bool:
    return channel.startswith("D")


def edited(event: Event) -> Event | None:
    """The message as it is after an edit. None if its words are the same, as when a link gets its preview."""
    after, before = event["message"], event.get("previous_message", {})
    if "edited" not in after or content(after) == content(before):
        return None
    thread = after.get("thread_ts") if after.get("thread_ts") != after["ts"] else None
    return {**after, "channel": event["channel"], "thread_ts": thread, "is_edit": True}


def read(event: Event, me: str, commands: Container[str]) -> Message | None:
    """None if it is not for the bot. A mention comes as two events, which give the same message."""
    if event.get("bot_id") or event.get("user") in (None, me) or event.get("subtype") not in USER_SUBTYPES:
        return None
    channel, ts, raw = event["channel"], event["ts"], event.get("text") or ""
    mention = rf"<@{me}(?:\|[^>]*)?>"
    text = content(event | {"text": re.sub(rf"^\s*{mention}[\s,:]*", "", raw)}, has_text=bool(raw))
    command = re.match(r"!([A-Za-z_]+)(\s|$)", text)
    if is_command := bool(command and command[1].lower() in commands):
        text = f"/{text[1:]}"
    if not (is_direct(channel) or is_command or re.search(mention, raw)):
        return None
    shared = [each for each in event.get("attachments", ()) if is_shared(each)]
    files = [_file(file) for file in event.get("files", ())]
    files += [_file(file, quoted=True) for each in shared for file in each.get("files", ())]
    is_empty = not (text or files or shared)
    is_unreadable = is_empty and not raw.strip()
    if event.get("is_edit") and not is_command:
        text, files = f"(Correcting an earlier message) {text}", []
    return Message(
        id=f"{ts} {event['edited']['ts']}" if event.get("is_edit") else ts,
        address=address_of(channel, event.get("thread_ts") or (None if is_direct(channel) else ts)),
        user=event["user"],
        name=event.get("user_profile", {}).get("real_name") or event["user"],
        text="(a mention, and nothing more)" if is_empty and not is_unreadable else text,
        private=is_direct(channel),
        quoted="\n\n".join(f"{each.get('author_name', 'Someone')}: {content(each)}" for each in shared),
        attachments=tuple(files),
        unreadable="a type that is new to me" if is_unreadable else "",
        position=float(ts),
        sent_at=float(ts),
    )


def _file(file: Event, quoted: bool = False) -> Attachment:
    return Attachment(
        name=file.get("name") or "file",
        reference=file.get("url_private", ""),
        kind="voice" if file.get("subtype") == "slack_audio" else "file",
        quoted=quoted,
    )


def slash_command(payload: Event) -> Message:
    return Message(
        id=payload["trigger_id"],
        address=payload["channel_id"],
        user=payload["user_id"],
        name=payload.get("user_name", ""),
        text="/" + (words(payload.get("text", "")).strip().lstrip("/") or "help"),
        private=is_direct(payload["channel_id"]),
    )


def tap(payload: Event) -> Message:
    channel, user, question = payload["channel"]["id"], payload["user"]["id"], payload["message"]
    # A message becomes its own thread's start once someone replies to it.
    thread = question.get("thread_ts") if question.get("thread_ts") != question["ts"] else None
    return Message(
        id=f"tap {question['ts']} {user}",
        address=address_of(channel, thread),
        user=user,
        name=payload["user"].get("username", ""),
        text=payload["actions"][0]["value"],
        private=is_direct(channel),
        tapped=True,
    )
