"""What an entry is rests on its fields, and entries stored without those fields get them when they are read."""

import json

import pytest

from agentd.llm.entries import UserEntry
from agentd.loop.intake import Incoming, receive
from agentd.loop.store.entries import parse_entry

SUMMARY = "A summary of the earlier conversation follows. It is background: it asks for nothing by itself."
REFUSED = "[Something that the model could not take was set aside. It is in /outputs/a.txt]"


@pytest.mark.parametrize(
    ("fields", "kind", "refused"),
    [
        ({"text": "We spoke.", "notes": f"<notes>{SUMMARY}</notes>"}, "summary", False),
        ({"text": "Hi", "origin": "outside", "notes": "<notes>Quoted or forwarded:</notes>"}, "quote", False),
        ({"text": REFUSED}, "message", True),
        ({"text": REFUSED, "origin": "owner"}, "message", False),
    ],
)
def test_only_an_old_entry_is_known_by_its_words(fields, kind, refused):
    old = parse_entry(json.dumps({"role": "said", **fields}))
    assert (old.kind, old.refused) == (kind, refused)
    assert parse_entry(old.model_dump_json()) == old
    new = parse_entry(UserEntry(**fields).model_dump_json())
    assert (new.kind, new.refused) == ("message", False)


def test_quotes_and_summaries_are_marked(world):
    w = world()
    receive(w.app, Incoming("main", "Is this true?", quoted="Bees can count."))
    w.rig.settle()
    assert [entry.kind for entry in w.app.transcripts.load("main").entries[:2]] == ["quote", "message"]
    w.ask("/compact")
    assert w.app.transcripts.load("main").entries[0].kind == "summary"
