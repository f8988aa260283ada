from itertools import accumulate

import pytest

from agentd.llm.entries import UserEntry
from agentd.loop import caching


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ([], "1h"),
        ([1, 2, 1], "1h"),
        ([20, 1, 30, 120], "1h"),
        ([1, 1, 120, 1, 2], "5m"),
        ([90, 20, 120, 200], "5m"),
        ([120] * 300 + [20] * 100, "1h"),
    ],
)
def test_the_dearer_cache_is_asked_for_only_if_it_outlasts_enough_pauses(minutes, expected):
    entries = [UserEntry(text="hi", at=minute * 60) for minute in accumulate(minutes, initial=1)]
    assert caching.lifetime(entries) == expected
