"""Applies the distiller's changes to the text of MEMORY.md, and leaves every other line as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from agentd.memory import importance
from agentd.memory.logs import ARCHIVE, MEMORY
from agentd.memory.notes import BULLET, DATED, Note, appended, one_line, parse, without

POINTER = f"Older entries are in {ARCHIVE}, where `recall` finds them."
SMALL_LOSS = 300  # characters that a revision may always remove


class Replacement(BaseModel, extra="forbid"):
    old: str
    new: str


class Changes(BaseModel, extra="forbid"):
    add: list[str] = []
    replace: list[Replacement] = []
    remove: list[str] = []
    keep: list[str] = []  # the entries that matter most
    archive: list[str] = []  # those that may leave if there is no room, the least important first


@dataclass(frozen=True)
class Revised:
    text: str
    left: list[str]  # the entries that are no longer in it


def entries(text: str) -> list[Note]:
    return [note for note in parse(MEMORY, text) if not note.is_heading and note.text != POINTER]


def revise(seen: str, current: str, changes: Changes, day: str) -> Revised:
    """The model quotes the text that it has `seen`. An entry that the owner has since changed is left alone.

    Revising the result again changes nothing, so a replay is harmless.
    """
    known, text, left = entries(seen), current, []
    pairs = [(pair.old, pair.new) for pair in changes.replace] + [(old, "") for old in changes.remove]
    for old, new in [*pairs, *(("", new) for new in changes.add)]:
        quoted, new = _quoted(known, old), _bare(new)
        present = entries(text)
        target = next((entry for entry in present if quoted and entry.text == quoted.text), None)
        if quoted and new and _is_small_part(old, quoted):
            new = _undated(quoted.text).replace(_undated(_bare(old)), _undated(new))
        if target and _key(new) == _key(target.text):
            continue
        is_new = _key(new) and all(_key(entry.text) != _key(new) for entry in present)
        line = f"- {new}" if DATED.search(new) else f"- {new} ({day})"
        if target:
            left.append(target.text)
            text = _spliced(text, target, [line] if is_new else [])
        elif is_new:
            text = appended(text, line)
    return Revised(text, left)


def is_drastic(before: str, after: str, budget: int) -> bool:
    """Whether more than half is gone, unless that is only an entry or two of a short file."""
    old, new = ([len(entry.text) for entry in entries(text)] for text in (before, after))
    is_much = sum(old) - sum(new) > SMALL_LOSS or len(old) - len(new) > 2
    return is_much and sum(new) < min(sum(old), budget) / 2


def fit(revised: Revised, seen: str, budget: int, advice: Changes | None = None) -> Revised:
    """Shorten the text to the budget by removing the least important entries."""
    if len(revised.text) <= budget:
        return revised
    text = revised.text if POINTER in revised.text else appended(revised.text, "", POINTER)
    lines, present, advice = text.split("\n"), entries(text), advice or Changes()
    keep, archive = (
        [entry for quote in quotes if (entry := _quoted(present, quote))] for quotes in (advice.keep, advice.archive)
    )
    leaving, excess = [], len(text) - budget
    for entry in importance.least_first(present, {entry.text for entry in entries(seen)}, keep, archive):
        if excess > 0:
            leaving.append(entry)
            excess -= sum(len(line) + 1 for line in lines[entry.line - 1 :][: entry.lines])
    return Revised(without(text, leaving), revised.left + [entry.text for entry in leaving])


def sparing_identity(changes: Changes, seen: str) -> Changes:
    """To make room, an entry that says who the owner is may be reworded, but not removed."""
    known = entries(seen)

    def may_go(quote: str) -> bool:
        entry = _quoted(known, quote)
        return not entry or not importance.IDENTITY.search(entry.text)

    replace = [pair for pair in changes.replace if _key(pair.new) or may_go(pair.old)]
    return changes.model_copy(update={"remove": list(filter(may_go, changes.remove)), "replace": replace})


def _bare(entry: str) -> str:
    entry = one_line(entry)
    return entry[bullet.end() :] if (bullet := BULLET.match(entry)) else entry


def _undated(entry: str) -> str:
    return DATED.sub("", entry)


def _key(entry: str) -> str:
    return _undated(_bare(entry)).casefold().rstrip(".")


def _quoted(known: Sequence[Note], quote: str) -> Note | None:
    """The entry that equals the quote, or else the only one that contains it."""
    if not (key := _key(quote)):
        return None
    containing = [entry for entry in known if key in _key(entry.text)]
    return next(
        (entry for entry in containing if _key(entry.text) == key), containing[0] if len(containing) == 1 else None
    )


def _is_small_part(quote: str, entry: Note) -> bool:
    """If the model quotes a small part of an entry, only that part is replaced: the rest may hold other facts."""
    return _undated(_bare(quote)) in entry.text and len(_key(quote)) < len(_key(entry.text)) / 2


def _ending(text: str) -> str:
    return "\r" if "\r\n" in text else ""


def _spliced(text: str, entry: Note, new: list[str]) -> str:
    lines = text.split("\n")
    lines[entry.line - 1 : entry.line - 1 + entry.lines] = [line + _ending(text) for line in new]
    return "\n".join(lines)
