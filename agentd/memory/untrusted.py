"""Notes from untrusted calls. Recall finds them, and they join the memory only if the owner keeps them."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from pydantic import BaseModel, ValidationError

from agentd.errors import UserError
from agentd.memory.logs import UNTRUSTED, Logs
from agentd.memory.notes import DATED, Note, one_line, without
from agentd.storage.files import read_text, write_atomically

OFFER_INTERVAL = timedelta(days=7)
MAX_NOTES = 5000
MAX_OFFER_LENGTH = 6000  # characters, so that the owner can read all of it


class Offered(BaseModel):
    day: date = date.min  # of the latest offer
    notes: set[str] = set()  # the digests of those that have been offered


class UntrustedNotes:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.record = logs.home.root / "offered.json"

    def all(self) -> list[Note]:
        return [note for note in self.logs.notes(UNTRUSTED) if not note.is_heading]

    def add(self, texts: Sequence[str]) -> None:
        """A note that is already there is left out, so a replay adds nothing."""
        with self.logs.lock():
            notes = self.all()
            present = {DATED.sub("", note.text) for note in notes}
            new = [text for text in dict.fromkeys(map(one_line, texts)) if text not in present]
            if len(notes) + len(new) > MAX_NOTES:
                raise UserError(f"{self.logs.path(UNTRUSTED)} is full. The owner must delete some of its notes.")
            self.logs.append(UNTRUSTED, [f"- {text} ({self._today()})" for text in new])

    def due(self) -> list[str]:
        """Those to offer now: none until a week after the last offer, and after the first note that is new since."""
        offered, limit = self._offered(), self._today() - OFFER_INTERVAL
        if offered.day > limit:
            return []
        new = [note.text for note in self.all() if note.digest not in offered.notes]
        if not any(_day_of(text) <= limit.isoformat() for text in new):
            return []
        chosen, room = [], MAX_OFFER_LENGTH
        for text in new:
            if len(text) <= room:
                chosen.append(text)
                room -= len(text)
        return chosen

    def mark_offered(self, texts: Sequence[str]) -> None:
        with self.logs.lock():
            before = self._offered().notes
            notes = {note.digest for note in self.all() if note.text in texts or note.digest in before}
            write_atomically(self.record, Offered(day=self._today(), notes=notes).model_dump_json())

    def keep(self, texts: Sequence[str], since: float) -> None:
        """Move these to today's log. One that was changed or forgotten after the offer is left alone."""
        self.logs.remember([note.text for note in self.all() if note.text in texts], since)
        with self.logs.lock():
            kept = [note for note in self.all() if note.text in texts]
            self.logs.write(UNTRUSTED, without(self.logs.read(UNTRUSTED), kept))

    def _offered(self) -> Offered:
        try:
            return Offered.model_validate_json(read_text(self.record) or "{}")
        except ValidationError:  # at worst, notes are offered a second time
            return Offered()

    def _today(self) -> date:
        return datetime.now(self.logs.zone).date()


def _day_of(text: str) -> str:
    found = DATED.search(text)
    return found[1] if found else ""
