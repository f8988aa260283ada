"""Reads Slack's events as our messages."""

import html
import re
from collections.abc import Container
from typing import Any

from agentd.channels.adapter import Attachment, Message

Event = dict[str, Any]
SPOKEN = (None, "file_share", "thread_broadcast", "me_message")  # other subtypes are notices


def words(mrkdwn: str) -> str:
    """Links and mentions as a person would read them."""
    spelled = re.sub(r"<([^>|]*)(?:\|([^>]*))?>", _link, mrkdwn)
    return re.sub(r"&(amp|lt|gt);", lambda escape: html.unescape(escape[0]), spelled)


def _link(link: re.Match[str]) -> str:
    target, label = link[1], link[2]
    if not label or target.endswith((f"//{label}", f":{label}")) or target == label:  # Slack linked it by itself
        return label or target
    return f"{label} ({target})"


def address_of(channel: str, thread: str | None) -> str:
    return f"{channel}:{thread}" if thread else channel


def is_direct(channel: str) -> bool:
    return channel.startswith("D")


def read(event: Event, me: str, commands: Container[str]) -> Message | None:
    """None if it is not for the bot. A mention comes as two events, which give the same message."""
    if event.get("bot_id") or event.get("user") in (None, me) or event.get("subtype") not in SPOKEN:
        return None
    channel, ts, typed = event["channel"], event["ts"], event.get("text") or ""
    mention = rf"<@{me}(?:\|[^>]*)?>"
    text = words(re.sub(rf"^\s*{mention}[\s,:]*", "", typed)).strip()
    command = re.match(r"!([A-Za-z_]+)(\s|$)", text)
    if is_command := bool(command and command[1].lower() in commands):
        text = f"/{text[1:]}"
    if not (is_direct(channel) or is_command or re.search(mention, typed)):
        return None
    files = [
        Attachment(
            name=file.get("name") or "file",
            reference=file.get("url_private", ""),
            kind="voice" if file.get("subtype") == "slack_audio" else "file",
        )
        for file in event.get("files", ())
    ]
    shared = [each for each in event.get("attachments", ()) if each.get("is_share") or each.get("is_msg_unfurl")]
    return Message(
        id=ts,
        address=address_of(channel, event.get("thread_ts") or (None if is_direct(channel) else ts)),
        user=event["user"],
        name=event.get("user_profile", {}).get("real_name") or event["user"],
        text=text or ("" if files or shared else "(a mention, and nothing more)"),
        private=is_direct(channel),
        quoted="\n\n".join(f"{each.get('author_name', 'Someone')}: {words(each.get('text', ''))}" for each in shared),
        attachments=tuple(files),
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
