"""What undo records, and what it reports."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel

NOT_KEPT = "?"  # begins the content of a file that there is no copy of
# Folders that a tool makes again. Only that they exist is recorded.
CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
REBUILDABLE = CACHES | {"node_modules", ".venv", ".tox"}


class Version(NamedTuple):
    kind: Literal["file", "link", "folder", "rebuildable"]
    mode: int
    content: str = ""  # the digests of a file's chunks, or a link's target
    size: int = 0
    modified: int = 0  # nanoseconds
    stamp: str = ""  # while a file's stays the same, it need not be read again
    unchecked: bool = False  # seen while a command ran, so the autorun guard may not have judged it yet

    @property
    def is_kept(self) -> bool:
        return self.kind != "rebuildable" and not (self.kind == "file" and self.content.startswith(NOT_KEPT))


def same(one: Version | None, other: Version | None) -> bool:
    return (one and one[:3]) == (other and other[:3])


class Change(NamedTuple):
    path: str
    before: Version | None
    after: Version | None
    doubt: str = ""  # why it may not be this turn's doing

    @property
    def verb(self) -> str:
        return "created" if not self.before else "changed" if self.after else "deleted"


class Turn(BaseModel):
    """A turn with its sub-agents and commands, a scheduled run, a function's run, or an undo."""

    id: str
    chat: str
    title: str  # may be untrusted
    at: float = 0  # of its latest change
    undoes: str | None = None
    undone_by: str | None = None


class ChangedFile(BaseModel):
    path: str
    change: str  # created, changed or deleted


class TurnSummary(Turn):
    count: int  # of changed files and folders
    files: list[ChangedFile]  # the first of them
    actions: list[str]  # its changes to other things, such as a calendar


class Report(BaseModel):
    id: str | None = None  # undo this to take the undo back. None if nothing was changed
    turn: Turn
    earlier: str | None = None  # a turn of the same goal or job whose changes are still in place
    restored: list[str] = []
    removed: list[str] = []
    actions: list[str] = []
    left: dict[str, str] = {}  # what was left alone, and why
    held: dict[str, str] = {}  # as `left`, but the owner may still ask to have it undone


@dataclass(frozen=True)
class Area:
    """The folders that some work may change, and the places inside them that it may not."""

    roots: list[str]
    closed: frozenset[str] = field(default_factory=frozenset)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")
