"""How the parts of a chat look in a terminal."""

from collections.abc import Mapping
from typing import Any

from markdown_it import MarkdownIt
from rich.console import Group, RenderableType
from rich.markdown import Markdown
from rich.text import Text

from agentd.cli.output import extras, plain

# With HTML on, rich would drop the `<T>` of `List<T>`.
PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
DRAFT_CHARACTERS = 4000


def markdown(text: str) -> Markdown:
    rendered = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    rendered.parsed = PARSER.parse(plain(text))
    return rendered


def draft(text: str) -> Markdown:
    """The end of a reply that is still arriving, so that a redraw costs the same however long the reply is."""
    head, tail = text[:-DRAFT_CHARACTERS], text[-DRAFT_CHARACTERS:]
    return markdown(f"```\n{tail}" if head.count("```") % 2 else tail)


def message(data: Mapping[str, Any]) -> RenderableType:
    body: RenderableType
    if data["role"] == "user":
        body = Text(plain(f"> {data['text']}").replace("\n", "\n  "), "bold")
    else:
        body = notice(data["text"]) if data.get("notice") else markdown(data["text"])
    return Group(body, *(Text(plain(f"  {line}"), "cyan") for line in extras(data)), "")


def tool(data: Mapping[str, Any]) -> Text:
    line = " ".join(plain(f"• {data['name']} {data['summary']}").split())
    return Text(line, "dim", no_wrap=True, overflow="ellipsis")


def notice(text: str) -> Text:
    return Text(plain(text), "yellow")
