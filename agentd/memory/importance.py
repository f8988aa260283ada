"""Which entries leave a full MEMORY.md first. The model's ranking decides, and these rules where it gives none."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from agentd.memory.notes import DATED, Note
from agentd.memory.words import COMMON, WORD, fold

OWNER = r"(?:my|owner|user)(?:['\u2019]s)?"
# The owner's name and time zone, which leave last whatever the model says.
IDENTITY = re.compile(
    rf"(?:^\W*|\b{OWNER} )(?:(?:full|first|preferred) )?name\b|\b(?:owner|user)(?: is (?:called|named)\b|\W*:)"
    r"|\b(?:call me|goes by|be called)\b|^(?:i am|i['\u2019]m|(?:the )?(?:owner|user) is) (?-i:[A-Z])"
    r"|\btime[ -]?zone\b|\b(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/\w|\b(?:UTC|GMT) ?[+-]\d",
    re.IGNORECASE,
)
VITAL = re.compile(
    r"\b(?:allerg|medic|diabet|emergenc|birthday)"
    r"|\b(?:never|always|must|ask before|do not|don't|lives? in|wife|husband|partner|son|daughter|mother|father)\b",
    re.IGNORECASE,
)


def least_first(
    entries: Sequence[Note], old: Collection[str], keep: Collection[Note], archive: Sequence[Note]
) -> list[Note]:
    """`old` are the texts from before this distillation. `keep` and `archive` are the model's choices."""
    words = {entry: set(WORD.findall(fold(DATED.sub("", entry.text)))) - COMMON for entry in entries}
    uses = Counter(word for found in words.values() for word in found)
    first_of = {DATED.sub("", entry.text).casefold(): entry for entry in reversed(entries)}
    originals = set(first_of.values())
    ranks = {entry: rank for rank, entry in enumerate(dict.fromkeys(archive))}

    def importance(entry: Note) -> tuple[float, ...]:
        return (
            entry in originals,  # a repetition says nothing new
            bool(IDENTITY.search(entry.text)),
            entry in keep,
            ranks.get(entry, len(ranks)),
            bool(VITAL.search(entry.text)),
            entry.text not in old,  # the model has just found it worth adding
            not DATED.search(entry.text),  # the owner wrote it
            sum(1 / uses[word] for word in words[entry]) / len(entry.text),  # rare words per character
        )

    return sorted(entries, key=importance)
