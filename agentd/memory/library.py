"""What the tools, the commands and the web pages ask of the memory, and do to it."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentd.config import Settings
from agentd.errors import Problem
from agentd.home import Home
from agentd.memory import index, ranking
from agentd.memory.backlog import Backlog
from agentd.memory.logs import Logs
from agentd.memory.messages import Messages
from agentd.memory.notes import Note

MOST_RESULTS = 200
CONTEXT = 5  # notes on each side


@dataclass(frozen=True)
class Found:
    notes: list[Note]
    complete: bool  # false while a large history is still being indexed

    def results(self) -> list[dict[str, Any]]:
        return [
            {"text": note.text, "source": note.source, "at": note.at, "role": note.role, "outside": note.outside}
            for note in self.notes
        ]


class Library:
    """It works with no daemon. `archive` brings the conversations' files up to date, where there is one."""

    def __init__(self, home: Home, settings: Settings, archive: Callable[[], object] = lambda: None) -> None:
        self.home = home
        self.settings = settings
        self.archive = archive
        self.logs = Logs(home, settings.zone)
        self.backlog = Backlog(self.logs)
        self.messages = Messages(home, settings.zone)
        self.index = index.Index(self.logs, self.messages)

    def search(self, query: str, limit: int = 10, only: str | None = None, patience: float | None = None) -> Found:
        """The best matches first, from everywhere or from `only` one conversation."""
        self.archive()
        file = only and self.messages.file(only)
        return Found(*self.index.read(lambda db: ranking.search(db, query, limit, file), patience))

    def around(self, source: str, only: str | None = None, patience: float | None = None) -> Found:
        """The note or message at a result's source, with those before and after it."""
        file, _, line = source.strip().rpartition(":")

        def read(db: sqlite3.Connection) -> list[Note]:
            first, last = index.span(db, file)
            at = "SELECT max(id) FROM notes WHERE id BETWEEN ? AND ? AND line <= ?"
            id = db.execute(at, [first, last, int(line)]).fetchone()[0] or first
            return list(index.load(db, "notes.id BETWEEN ? AND ?", max(id - CONTEXT, first), id + CONTEXT).values())

        is_open = not only or file == self.messages.file(only)
        if is_open and source.isprintable() and line.isdecimal() and len(line) < 10:
            self.archive()
            if (found := Found(*self.index.read(read, patience))).notes:
                return found
        raise Problem(f"There is nothing at {source!r}. Give a source as a search shows it, such as MEMORY.md:3.")
