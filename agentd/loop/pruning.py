"""What an entry loses when it is carried into a new epoch. Each loss leaves a path to the full text."""

from collections.abc import Sequence

from agentd.llm.entries import Entry, Reply, Result, UserEntry
from agentd.loop.outputs import Outputs, clip

RECENT_RESULTS = 6
RECENT_RESULTS_AFTER_PAUSE = 2  # the work that needed the others is over, and each is paid for again
TRIMMED_LENGTH = 2400
CLEARED_ABOVE = 300


def carried(entry: Entry) -> Entry:
    """Thinking is bound to the old epoch, and the new system prompt holds what the notes reported."""
    if isinstance(entry, Reply):
        return entry.but(native=(), tokens=0)
    return entry.but(sections={}) if isinstance(entry, UserEntry) and entry.sections else entry


def pruned(entries: Sequence[Entry], outputs: Outputs, keep: int) -> list[Entry]:
    """The newest `keep` tool results keep their head and tail, and older ones are cleared."""
    recent = {entry.call for entry in [entry for entry in entries if isinstance(entry, Result)][-keep:]}
    kept: list[Entry] = []
    for entry in map(without_media, entries):
        if isinstance(entry, Result) and entry.call in recent:
            entry = trimmed(entry, TRIMMED_LENGTH, outputs)
        elif isinstance(entry, Result) and len(entry.text) > CLEARED_ABOVE:
            entry = set_aside(entry, "An old result", outputs)
        kept.append(entry)
    return kept


def trimmed(entry: Entry, length: int, outputs: Outputs) -> Entry:
    if len(entry.text) <= length * 1.1:  # the margin keeps a trimmed entry from being trimmed again
        return entry
    path = getattr(entry, "path", None) or outputs.save(entry.text, entry.exposes)
    changes = {"path": path} if isinstance(entry, Result) else {}
    return entry.but(text=clip(entry.text, length, path), **changes)


def set_aside(entry: Entry, what: str, outputs: Outputs) -> Entry:
    path = getattr(entry, "path", None) or outputs.save(without_media(entry).text, entry.exposes)
    text = f"[{what} was set aside. It is in {path}]"
    changes = {"path": path} if isinstance(entry, Result) else {}
    return entry.but(text=text, origin="system", exposed=entry.exposes, media=(), **changes)


def without_media(entry: Entry) -> Entry:
    if not entry.media:
        return entry
    paths = ", ".join(str(item.path) for item in entry.media)
    return entry.but(text=f"{entry.text}\n[No longer shown: {paths}]".strip(), media=())
