"""Reads a Telegram rich message, which has a tree of blocks in place of text, as Markdown."""

from collections.abc import Iterator
from typing import Any

from agentd.channels.markup import table

Node = dict[str, Any]
MEDIA = ("photo", "document", "video", "audio", "animation", "voice_note")
# Where a node keeps its words. Reading by field, not by type, keeps the words of types that Telegram adds later.
FIELDS = ("summary", "text", "expression", "alternative_text", "button", "buttons", "blocks", "caption", "credit")


def markdown(node: Any) -> str:
    if isinstance(node, list):
        return "".join(map(markdown, node))
    if not isinstance(node, dict):
        return str(node or "")
    parts = [_field(name, node[name]) for name in FIELDS if name in node]
    words = "\n".join(filter(None, parts))
    match node.get("type"):
        case "list":
            return "\n".join(map(_item, node["items"]))
        case "table":
            return f"{table([map(markdown, row) for row in node['cells']])}\n{words}".strip()
        case "heading":
            return f"{'#' * node.get('size', 1)} {words}"
        case "pre":
            return f"```{node.get('language', '')}\n{words}\n```"
        case "code":
            return f"`{words}`"
        case "strikethrough":
            return f"~~{words}~~"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            return "> " + words.replace("\n", "\n> ")
        case "map":
            return f"(A location) {node['location']['latitude']}, {node['location']['longitude']} {words}".strip()
    return f"{words} ({node['url']})" if node.get("url", words) != words else words


def _field(name: str, value: Any) -> str:
    return "\n\n".join(filter(None, map(markdown, value))) if name in ("blocks", "buttons") else markdown(value)


def _item(item: Node) -> str:
    box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
    return f"{item.get('label') or '-'} {box}" + markdown(item).replace("\n", "\n  ")


def media(node: Node) -> Iterator[Node]:
    """The blocks that hold a file, under the same field as a plain message would."""
    if node.get("type") in MEDIA:
        yield node
    for child in (*node.get("blocks", ()), *node.get("items", ())):
        yield from media(child)
