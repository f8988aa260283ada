"""The memory as files: show, search, roll back and forget. None of this needs a running daemon."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from agentd.errors import UserError
from agentd.memory import index, ranking
from agentd.memory.backlog import Backlog
from agentd.memory.logs import MEMORY, Logs
from agentd.memory.messages import Active, Messages
from agentd.memory.notes import Note, parse, without
from agentd.memory.untrusted import UntrustedNotes
from agentd.safety.history import History, Revision
from agentd.storage.config import Settings
from agentd.storage.erasure import FORGOTTEN, Erasure
from agentd.storage.home import Home

MAX_RESULTS = 200
CONTEXT = 5  # notes shown on each side of a source


@dataclass(frozen=True)
class Found:
    notes: list[Note]
    complete: bool  # false while a large history is still being indexed

    def results(self) -> list[dict[str, Any]]:
        return [
            {"text": note.text, "source": note.source, "at": note.at, "role": note.role, "outside": note.outside}
            | ({"context": True} if note.is_context else {})
            for note in self.notes
        ]


class MemoryStore:
    """`archive` writes a daemon's newest messages to their files. `active` tells which of those may have changed."""

    def __init__(
        self, home: Home, settings: Settings, archive: Callable[[], object] = lambda: None, active: Active | None = None
    ) -> None:
        self.home = home
        self.settings = settings
        self.archive = archive
        self.logs = Logs(home, settings)
        self.backlog = Backlog(self.logs)
        self.untrusted = UntrustedNotes(self.logs)
        self.messages = Messages(home, settings)
        self.index = index.Index(self.logs, self.messages, active)
        self.history = History(home)

    def show(self) -> dict[str, Any]:
        """MEMORY.md, and the notes that wait to be distilled."""
        text = self.logs.read(MEMORY)
        waiting = Found(list(self.backlog.waiting()), True).results()
        return {"text": text, "budget": self.settings.memory.budget, "waiting": waiting}

    def versions(self, limit: int = 20) -> list[Revision]:
        return self.history.log(MEMORY, limit)

    def rollback(self, revision: str | None = None) -> str:
        """Put back a version of MEMORY.md, by default the one before. Returns its id."""
        with self.logs.lock():
            return self.history.restore(MEMORY, revision)

    def search(self, query: str, limit: int = 10, only: str | None = None, timeout: float | None = None) -> Found:
        """The best matches first, from everywhere or from `only` one conversation."""
        return self.search_each([query], limit, only, timeout)

    def search_each(self, queries: Sequence[str], limit: int, only: str | None, timeout: float | None) -> Found:
        """The best match of each query, then the second best of each, and so on."""
        file = only and self.messages.file(only)

        def read(db: sqlite3.Connection) -> list[Note]:
            notes: dict[str, Note] = {}
            for row in zip_longest(*(ranking.search(db, query, limit, file) for query in queries)):
                for note in filter(None, row):
                    if note.source not in notes or not note.is_context:
                        notes[note.source] = note
            return list(notes.values())[:limit]

        self.archive()
        return Found(*self.index.read(read, timeout))

    def around(self, source: str, only: str | None = None, timeout: float | None = None) -> Found:
        """The note or message at a result's source, with those before and after it."""
        file, _, line = source.strip().rpartition(":")

        def read(db: sqlite3.Connection) -> list[Note]:
            first, last = index.span(db, file)
            at = "SELECT max(id) FROM notes WHERE id BETWEEN ? AND ? AND line <= ?"
            # A note's position in its file is at most its line number, which bounds the ids to search.
            id = db.execute(at, [first, min(last, first + int(line)), int(line)]).fetchone()[0] or first
            return list(index.load(db, "notes.id BETWEEN ? AND ?", max(id - CONTEXT, first), id + CONTEXT).values())

        is_allowed = not only or file == self.messages.file(only)
        if is_allowed and source.isprintable() and line.isdecimal() and len(line) < 10:
            self.archive()
            found = Found(*self.index.read(read, timeout))
            if found.notes:
                return found
        raise UserError(f"There is nothing at {source!r}. Give a source as a search shows it, such as MEMORY.md:3.")

    def containing(self, text: str) -> list[Note]:
        """Every note and message that erasing this text would change."""
        erasure = Erasure(text)

        def read(db: sqlite3.Connection) -> list[Note]:
            return [note for note in index.holding(db, erasure).values() if note.role]

        self.archive()
        files = (file for file in sorted(self.logs.files()) if erasure.may_be_in(self.logs.read(file)))
        notes = (note for file in files for note in self.logs.notes(file))
        return [note for note in notes if erasure.found_in(note.text)] + self.index.read(read, thorough=True)[0]

    def erase(self, erasure: Erasure) -> None:
        """A note that holds forgotten text is deleted whole. Any other replacement, such as a secret's, keeps it."""
        with self.logs.lock():
            for file in self.logs.files():
                if erasure.found_in(text := self.logs.read(file)):
                    if erasure.replacement == FORGOTTEN:
                        text = without(text, (note for note in parse(file, text) if erasure.found_in(note.text)))
                    self.logs.write(file, erasure.text(text))
        self.index.scrub(erasure)
