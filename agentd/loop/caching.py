"""How long the provider is asked to cache a conversation's prompt."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from agentd.llm.entries import Entry, Reply, UserEntry

SHORT_SECONDS, LONG_SECONDS = 300, 3600
RECENT_ENTRIES = 200
# Of the input price, writing costs 2 for an hour and 1.25 for five minutes, and reading 0.1. After a pause that the
# short cache does not survive, the long one is cheaper if it survives with at least this chance.
BREAK_EVEN = (2 - 1.25) / (2 - 0.1)


def lifetime(entries: Sequence[Entry]) -> Literal["1h", "5m"]:
    """The one that would have been cheaper over the recent pauses. People often pause, so at first it is an hour."""
    times = [entry.at for entry in entries[-RECENT_ENTRIES:] if isinstance(entry, Reply | UserEntry) and entry.at]
    pauses = [later - earlier for earlier, later in pairwise(times) if later - earlier > SHORT_SECONDS]
    return "1h" if sum(pause < LONG_SECONDS for pause in pauses) >= BREAK_EVEN * len(pauses) else "5m"
