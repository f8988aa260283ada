"""Discord shows Markdown as it is, but for tables. Pings are switched off in each request, not here."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from agentd.channels.markup import aligned

MAX_LENGTH = 1900  # UTF-16 units. A message holds 2,000, and an answered question gets its outcome added.
MAX_LINE_LENGTH = MAX_LENGTH - 50  # leaves room for fences
FENCE = "```"
PARSER = MarkdownIt("js-default").disable("reference")
Line = tuple[str, str]  # the opening fence of its code block, if it is in one, and its text


def length(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def clip(text: str, units: int) -> str:
    return text[:units].encode("utf-16-le", "replace")[: 2 * units].decode("utf-16-le", "ignore")


def split(markdown: str) -> list[str]:
    parts, text, open_fence = [], "", ""
    for fence, line in _lines(markdown):
        for piece in _cut(line):
            fences = [FENCE if open_fence else "", fence] if fence != open_fence else []
            longer = "\n".join([text, *filter(None, fences), piece])
            if length(_closed(longer, fence)) > MAX_LENGTH:
                parts.append(_closed(text, open_fence))
                longer = f"{fence}\n{piece}"
            text, open_fence = longer, fence
    return [part.strip("\n") for part in (*parts, _closed(text, open_fence)) if part.strip()]


def _closed(text: str, fence: str) -> str:
    return f"{text}\n{FENCE}" if fence else text


def _lines(markdown: str) -> Iterator[Line]:
    source, done = re.split(r"\r\n?|\n", markdown), 0
    for token in PARSER.parse(markdown):
        if token.type not in ("fence", "table_open") or not token.map:
            continue
        start, end = token.map
        is_table = token.type == "table_open"
        code = aligned(source[start:end]) if is_table else token.content.removesuffix("\n").split("\n")
        language = token.info.strip()
        before = "" if is_table else source[start].partition(token.markup)[0]  # such as a list's bullet
        yield from (("", line) for line in source[done:start])
        if before.strip():
            yield "", before
        if not re.fullmatch(r"[\w+#-]{0,20}", language):
            code, language = [language, *code], ""
        yield from ((FENCE + language, re.sub(r"`(?=``)", "`\u200b", line)) for line in code)
        done = end
    yield from (("", line) for line in source[done:])


def _cut(line: str) -> Iterator[str]:
    """After a space, if there is one near the limit."""
    while length(line) > MAX_LINE_LENGTH:
        head = clip(line, MAX_LINE_LENGTH)
        end = head.rfind(" ", len(head) // 2) + 1 or len(head)
        yield line[:end]
        line = line[end:]
    yield line
