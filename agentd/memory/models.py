"""The memory's kinds of run, and what they store."""

from pydantic import BaseModel

from agentd.durable import Kind
from agentd.loop.scope import Scope
from agentd.memory import revising
from agentd.memory.revising import Changes


class Proposal(BaseModel):
    """The changes to MEMORY.md that the model proposed for one batch of notes."""

    notes: dict[str, list[str]]  # their digests, by log
    day: str  # of the newest note
    more: bool  # notes are left for another batch
    seen: str  # MEMORY.md as the model saw it
    changes: Changes

    @property
    def revised(self) -> str:
        return revising.revise(self.seen, self.seen, self.changes, self.day).text


class Distilled(BaseModel):
    notes: int = 0
    left: list[str] = []  # the entries that moved from MEMORY.md to the archive
    next: str | None = None  # the run that takes the next batch


class NotingInput(BaseModel):
    scope: Scope
    notes: list[str]


DISTILLATION = Kind("distillation", None, Distilled, attempts=4)
NOTING = Kind("noting", NotingInput, str, quiet=True)
OFFER = Kind("note-offer", NotingInput, str, quiet=True)
