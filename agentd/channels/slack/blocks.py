"""Reads Slack's markup, and the blocks that a message's `text` leaves out, as a person would."""

import html
import re
from typing import Any

from agentd.channels.markup import table

Node = dict[str, Any]


def words(mrkdwn: str) -> str:
    spelled = re.sub(r"<([^>|]*)(?:\|([^>]*))?>", lambda link: _link(link[1], link[2]), mrkdwn)
    return re.sub(r"&(amp|lt|gt);", lambda escape: html.unescape(escape[0]), spelled)


def _link(target: str, label: str | None) -> str:
    if not label or target.endswith((f"//{label}", f":{label}")) or target == label:  # Slack linked it by itself
        return label or target
    return f"{label} ({target})"


def content(message: Node, has_text: bool = False) -> str:
    """All that a message or an attachment says. `text` repeats the rich text blocks, but never a table."""
    text = words(message.get("text") or "").strip()
    has_text = has_text or bool(text)
    blocks = [block for block in message.get("blocks") or () if not (has_text and block.get("type") == "rich_text")]
    parts = [words(message.get("pretext") or ""), words(message.get("title") or ""), text, *map(_read, blocks)]
    parts += [f"{field.get('title', '')}: {words(field.get('value', ''))}" for field in message.get("fields") or ()]
    parts += [content(each) for each in message.get("attachments") or () if not is_borrowed(each)]
    parts += [content(original["message"], has_text) for original in message.get("message_blocks") or ()]
    return "\n\n".join(dict.fromkeys(filter(None, parts)))


def is_shared(attachment: Node) -> bool:
    return bool(attachment.get("is_share") or attachment.get("is_msg_unfurl"))


def is_borrowed(attachment: Node) -> bool:
    """A shared message or a link's preview, neither of which the sender wrote."""
    return is_shared(attachment) or any(map(attachment.get, ("from_url", "original_url", "is_app_unfurl")))


def _read(node: Any) -> str:
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    children = [_read(child) for child in (*node.get("elements", ()), *node.get("fields", ()))]
    match node.get("type"):
        case "table":
            return table([map(_read, row) for row in node["rows"]])
        case "mrkdwn":
            return words(node["text"])
        case "link":
            return _link(node["url"], node.get("text"))
        case "emoji":
            return f":{node['name']}:"
        case "user":
            return f"@{node['user_id']}"
        case "channel":
            return f"#{node['channel_id']}"
        case "rich_text_list":
            return "\n".join(f"- {child}" for child in children)
        case "rich_text_section" | "rich_text_quote" | "rich_text_preformatted":
            return "".join(children)
    own = next((node[name] for name in ("text", "value", "alt_text", "fallback") if name in node), None)
    return "\n".join(filter(None, [_read(own), *children]))
