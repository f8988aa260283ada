"""Reads stored transcript entries, including those from before entries had `kind` and `refused`."""

from typing import TypeVar

from pydantic import TypeAdapter

from agentd.llm.entries import BaseEntry, Entry, UserEntry

E = TypeVar("E", bound=BaseEntry)
ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)
# The exact words that format 1 stored. They must not follow changes to today's wording.
OLD_SUMMARY = "<notes>A summary of the earlier conversation follows."
OLD_QUOTE = "<notes>Quoted or forwarded:"
OLD_REFUSED = "[Something that the model could not take was set aside."


def parse_entry(row: str) -> Entry:
    return upgraded(ENTRY.validate_json(row))


def upgraded(entry: E) -> E:
    if "refused" in entry.model_fields_set:
        return entry
    changes: dict[str, object] = {"refused": entry.origin == "system" and OLD_REFUSED in entry.text}
    if not isinstance(entry, UserEntry):
        changes["exposed"] = True  # format 1 trusted most files and every reply, so its marks prove nothing
    elif entry.notes.startswith(OLD_SUMMARY):
        changes |= {"kind": "summary", "exposed": True}
    elif entry.notes.startswith(OLD_QUOTE):
        changes["kind"] = "quote"
    return entry.model_copy(update=changes)
