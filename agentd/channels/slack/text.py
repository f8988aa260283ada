"""Markdown as Slack's mrkdwn. Every ping there starts with `<`, which is escaped in all text."""

import html
import re
from collections.abc import Iterator
from itertools import groupby

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from agentd.channels.markup import aligned, is_web, loses_text

Line = tuple[bool, str]  # whether it is code, and its text
MAX_LENGTH = 3000  # bytes, which fits both a section and an edit
MAX_LINK_LENGTH = 1000
FENCE = "```"
MARKS = {"strong": "*", "em": "_", "s": "~"}
# What a cut must not fall inside: a link, an escape or a short word.
ATOM = re.compile(r"<[^>]*>|&\w+;|[^\s<&]{1,60}|.", re.DOTALL)
PARSER = MarkdownIt("js-default").disable("reference")


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def unlinked(mrkdwn: str) -> str:
    """For an edit, which has no switch to keep Slack from fetching its links. Their dots become look-alikes."""
    labelled = re.sub(r"<(?:[^>|]*\|)?([^>]*)>", r"\1", mrkdwn)
    return re.sub(r"(?<=\w)\.(?=[^\W\d]{2})", "\u2024", labelled).replace("://", ":\u2060//")


def split(markdown: str) -> list[str]:
    source = re.split(r"\r\n?|\n", markdown)
    lines = list(_blocks(SyntaxTreeNode(PARSER.parse(markdown)), source))
    if not (shown := "\n".join(text for _, text in lines).strip()) or loses_text(markdown, shown):
        lines = [(False, escape(line)) for line in source]
    parts: list[list[Line]] = [[]]
    room = MAX_LENGTH
    for is_code, text in lines:
        for piece in _cut(text):
            fences = 2 * len(FENCE) + 2 if is_code else 0
            is_fenced = bool(parts[-1]) and parts[-1][-1][0]
            if (room := room - len(piece.encode()) - 1 - (0 if is_fenced else fences)) < 0:
                parts.append([])
                room = MAX_LENGTH - len(piece.encode()) - 1 - fences
            parts[-1].append((is_code, piece))
    return [text for part in parts if (text := _joined(part))]


def _joined(lines: list[Line]) -> str:
    runs = [(is_code, "\n".join(text for _, text in run)) for is_code, run in groupby(lines, lambda line: line[0])]
    joined = "\n".join(f"{FENCE}\n{text}\n{FENCE}" if is_code else text for is_code, text in runs)
    return joined.rstrip().lstrip("\n")


def _cut(line: str) -> Iterator[str]:
    start, size = 0, 0
    for atom in ATOM.finditer(line) if len(line.encode()) > MAX_LENGTH - 10 else ():
        if (size := size + len(atom[0].encode())) > MAX_LENGTH - 10:
            yield line[start : atom.start()]
            start, size = atom.start(), len(atom[0].encode())
    yield line[start:]


def _blocks(parent: SyntaxTreeNode, source: list[str]) -> Iterator[Line]:
    for number, node in enumerate(parent.children):
        if number and parent.type in ("root", "blockquote"):
            yield False, ""
        match node.type:
            case "fence" | "code_block":
                yield from _code(node.content.removesuffix("\n").split("\n"))
            case "table" if node.map:
                yield from _code(aligned(source[slice(*node.map)]))
            case "heading":
                yield False, f"*{_inline(node, marked='strong')}*"
            case "paragraph":
                yield from ((False, line) for line in _inline(node).split("\n"))
            case "hr":
                yield False, "———"
            case "blockquote":
                yield from ((is_code, text if is_code else f"> {text}") for is_code, text in _blocks(node, source))
            case "list_item":
                bullet = f"{node.info}. " if node.info else "• "
                for is_code, text in _blocks(node, source):
                    yield is_code, text if is_code else bullet + text
                    bullet = "    "
            case _:
                yield from _blocks(node, source)


def _code(lines: list[str]) -> Iterator[Line]:
    return ((True, escape(re.sub(r"`(?=``)", "`\u200b", line))) for line in lines)


def _inline(node: SyntaxTreeNode, marked: str = "") -> str:
    inside = "".join(_inline(child, marked) for child in node.children)
    match node.type:
        case "text":
            return escape(node.content)
        case "code_inline":
            return f"`{escape(node.content)}`"
        case "softbreak" | "hardbreak":
            return "\n"
        case "link" | "image":
            url = str(node.attrs.get("href") or node.attrs.get("src") or "")
            link = f"<{escape(url)}|{' '.join(inside.split()) or escape(url)}>"
            is_fit = is_web(url) and "<" not in inside and len(link.encode()) <= MAX_LINK_LENGTH
            return link if is_fit else f"{inside} ({escape(url)})"
    mark = "" if node.type == marked else MARKS.get(node.type, "")
    return f"{mark}{inside}{mark}"
