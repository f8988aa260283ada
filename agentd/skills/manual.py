"""The pages of the bundled skill `manual`, which are the project's docs themselves."""

import re
from pathlib import Path

from agentd.errors import UserError
from agentd.storage.home import STARTER

NAME = "manual"


def _pages() -> dict[str, Path]:
    return {page.stem: page for page in sorted((STARTER / "docs").glob("*.md"))}


def contents(query: str = "") -> str:
    """Each page with its headings, or only those whose name or a one-word heading is a word of the query."""
    lines, stems = [], set(map(_stem, re.findall(r"\w+", query.lower().replace("email", "mail"))))
    for name, page in _pages().items():
        headings = [line[3:] for line in page.read_text(encoding="utf-8").splitlines() if line.startswith("## ")]
        if not query or stems.intersection(map(_stem, [name, *headings])):
            lines.append(f"- {NAME}/{name}: {'; '.join(headings)}".removesuffix(": "))
    return "\n".join(lines)


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")


def page(name: str) -> str:
    if not (found := _pages().get(name.lower().removesuffix(".md"))):
        raise UserError(f"The manual has no such page. Its pages are: {', '.join(_pages())}.")
    return found.read_text(encoding="utf-8")
