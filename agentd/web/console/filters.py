"""How values are written on a page. No markup comes from their text."""

import json
import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup, escape

from agentd.loop.outputs import clip

MAX_VALUE_LENGTH, MAX_MARKDOWN_LENGTH = 6000, 100_000
PREVIEW_LENGTH = 200
LINK = Markup('<a href="{0}" title="{0}" target="_blank" rel="noopener noreferrer">')


class Renderer(RendererHTML):
    def link_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return str(LINK.format(tokens[idx].attrs["href"]))

    def image(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        """An image is not loaded, since its address could leak data to its host."""
        return str(LINK.format(tokens[idx].attrs["src"]) + f"Image: {tokens[idx].content or 'open'}" + Markup("</a>"))

    def td_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        """The content security policy allows no `style` attribute."""
        side = str(tokens[idx].attrs.get("style", "left")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">'

    th_open = td_open


class Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


PARSER = Parser("js-default", {"html": False, "breaks": True, "linkify": True, "maxNesting": 20}, renderer_cls=Renderer)
assert PARSER.linkify
PARSER.linkify.set({"fuzzy_link": False})  # or README.md and setup.py would pass for hosts


@lru_cache(128)  # a chat shows the same messages on every visit
def markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN_LENGTH:
        return Markup('<p class="plain">{}</p>').format(text)
    return Markup(PARSER.render(text))


def preview(text: str) -> str:
    """The words at the start of a message, without their Markdown."""
    blocks = (token.children or [token] for token in PARSER.parse(text[:PREVIEW_LENGTH]))
    return " ".join("".join(part.content if part.tag != "br" else " " for part in parts) for parts in blocks)


def with_code(text: str) -> Markup:
    """Plain text, but for the commands that it puts in backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def pretty(value: Any) -> str:
    return clip(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False), MAX_VALUE_LENGTH)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    unit, size = next(
        (unit, size) for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)) if seconds >= size
    )
    return f"{round(seconds / size, 1):g} {unit}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def count(number: float) -> str:
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size:
            return f"{round(number / size, 1):g}{suffix}"
    return f"{number:.0f}"


def changes(diff: str) -> list[tuple[str, str]]:
    """The lines of a patch, each with its class, less git's headers."""
    classes, lines, in_hunk = {"+": "added", "-": "removed", "@": "hunk"}, [], False
    for line in diff.removesuffix("\n").split("\n"):
        in_hunk = line.startswith("@@") or (in_hunk and not line.startswith("diff "))
        if in_hunk:
            lines.append((classes.get(line[:1], ""), line))
    return lines


def for_zone(zone: ZoneInfo) -> dict[str, Callable[..., Any]]:
    def when(at: float | str, seconds: bool = False) -> str:
        moment = (
            datetime.fromisoformat(at).astimezone(zone) if isinstance(at, str) else datetime.fromtimestamp(at, zone)
        )
        today = datetime.now(zone).date()
        day = "" if moment.date() == today else f"{moment:%-d %b} " + f"{moment.year} " * (moment.year != today.year)
        return f"{day}{moment:%H:%M:%S}" if seconds else f"{day}{moment:%H:%M}"

    filters: list[Callable[..., Any]] = [markdown, preview, with_code, pretty, duration, dollars, count, changes, when]
    return {each.__name__: each for each in filters}
