"""Finds the few tools that fit a query among hundreds."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing

from agentd.mcp.results import ToolInfo

MAX_WORDS = 50


def rank(offers: Sequence[ToolInfo], query: str) -> list[ToolInfo]:
    """Those that share a word with the query, the best first. A tool that is asked for by name leads."""
    if not (words := _words(query)[:MAX_WORDS]):
        return []
    rows = (
        (index, " ".join(_words(f"{offer.server} {offer.tool}")), " ".join(_words(offer.description)))
        for index, offer in enumerate(offers)
    )
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE tools USING fts5(name, description, tokenize=porter)")
        index.executemany("INSERT INTO tools (rowid, name, description) VALUES (?, ?, ?)", rows)
        match = " OR ".join(f'"{word}"' for word in words)
        found = index.execute("SELECT rowid FROM tools(?) ORDER BY bm25(tools, 4, 1)", [match]).fetchall()
    return sorted((offers[row] for (row,) in found), key=lambda offer: offer.tool != query.strip())


def _words(text: str) -> list[str]:
    """`get_GitHub` gives `get`, `GitHub`, `Git` and `Hub`."""
    words = re.findall(r"[^\W_]+", text)
    splits = [re.split(r"(?<=[a-z])(?=[A-Z])", word) for word in words]
    return words + [part for parts in splits if len(parts) > 1 for part in parts]
