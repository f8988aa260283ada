"""Attaches to the owner's message the few trusted notes that bear on it. It calls no model."""

import logging
import sqlite3
from collections.abc import Callable, Iterable

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import UserEntry, is_owners
from agentd.loop.feature import TurnHooks
from agentd.loop.scope import Opening
from agentd.loop.store.transcripts import Transcripts
from agentd.memory import ranking, words
from agentd.memory.logs import MEMORY
from agentd.memory.notes import Note
from agentd.memory.store import MemoryStore

MAX_LENGTH = 1500  # of all that is attached
MAX_NOTE_LENGTH = 400
MAX_QUERY_LENGTH = 1000
INTRO = "Saved notes that may bear on this:"

log = logging.getLogger(__name__)


def block(lines: Iterable[str]) -> str:
    return "\n".join([f"<notes>{INTRO}", *lines]) + "</notes>"


def lines_for(memory: MemoryStore, message: str, known: Callable[[], str] = str) -> dict[str, Note]:
    """The notes that fit, by their lines, the best first. Those whose text is in `known()` are left out."""
    message = message[:MAX_QUERY_LENGTH]
    if not (terms := words.topic_terms(message)):
        return {}
    notes = memory.index.read_notes(lambda db: ranking.relevant(db, message, terms))
    lines, room, present = {}, MAX_LENGTH - len(block([])), known() if notes else ""
    for note in notes:
        if note.outside or note.file == MEMORY:  # the prompt holds all of MEMORY.md
            continue
        text = words.excerpt(note.text, message, MAX_NOTE_LENGTH)
        line = f"{note.at[:10]} {text}".strip()
        if len(line) < room and line not in lines and text.strip("…") not in present:
            lines[line] = note
            room -= len(line) + 1
    return lines


class RelevantNotes(TurnHooks):
    """The notes go with the new message, at the end of the request, so the provider's cache holds."""

    def __init__(self, memory: MemoryStore, transcripts: Transcripts) -> None:
        self.memory = memory
        self.transcripts = transcripts

    def on_open(self, ctx: Context, opening: Opening) -> None:
        owners = [place for place, entry in enumerate(opening.entries) if is_owners(entry)]
        if not (owners and opening.scope.private and self.memory.logs.has_notes()):
            return
        message = " ".join(opening.entries[place].text for place in reversed(owners))
        try:
            lines = tuple(lines_for(self.memory, message, lambda: self._known(opening)))
        except (UserError, OSError, sqlite3.Error) as error:
            log.warning("No notes go with this message: %s", error)
            return
        if lines:
            entry = opening.entries[owners[-1]]
            opening.entries[owners[-1]] = entry.but(notes=entry.notes + block(lines), recalled=lines)

    def _known(self, opening: Opening) -> str:
        """What the request holds of the memory already."""
        transcript = self.transcripts.load(opening.scope.conversation)
        recalled = (line for entry in transcript.entries if type(entry) is UserEntry for line in entry.recalled)
        return "\n".join([self.memory.backlog.section(), self.memory.logs.read(MEMORY), *recalled])
