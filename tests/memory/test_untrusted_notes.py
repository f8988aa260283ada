"""A note from an untrusted call asks nothing, and reaches no trusted call until the owner keeps it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from agentd.errors import UserError
from agentd.loop.intake import Incoming, receive
from agentd.loop.scope import Scope
from agentd.memory import untrusted
from agentd.memory.models import NOTING, NotingInput
from agentd.storage.erasure import Erasure
from tests.memory.test_memory import noted, use
from tests.support.scripted.model import call

LETTER = "A forwarded letter"


def read_a_letter(world, owners_note=None):
    """The model notes what the letter says if it sees the letter, and otherwise what the owner said."""
    receive(world.app, Incoming("main", "What is this?", quoted=LETTER))
    world.ask("Well?")

    def answer(request):
        note = "Likes walruses" if LETTER in request.text else owners_note
        return call("remember", note=note) if note else "I need the hidden text."

    world.model.script("Note it", answer, "done")
    world.model.when(lambda request: "Note it" in request.text and LETTER not in request.text, answer)
    world.ask("Note it")


def offers(world):
    world.app.memory.offer_notes()
    world.rig.settle()
    return [message for message in world.app.feed.messages("main") if message["buttons"]]


def wait_days(monkeypatch, days):
    today = datetime.now(UTC).date() + timedelta(days)
    monkeypatch.setattr(untrusted.UntrustedNotes, "_today", lambda self: today)


def test_the_owners_own_note_is_trusted_in_a_chat_that_has_read_a_letter(world):
    read_a_letter(world := world(), "My bike is blue")
    assert noted(world) == ["My bike is blue"]
    assert not world.app.memory.untrusted.all()


def test_any_other_note_is_kept_apart_and_makes_its_reader_untrusted(world):
    read_a_letter(world := world())
    assert not offers(world)
    assert "- Likes walruses (20" in (world.home.root / "untrusted-notes.md").read_text()
    assert not noted(world)
    world.ask("hello", "other")
    assert "walruses" not in world.last.raw.decode()
    assert "walruses" not in use(world, call("read", path="../untrusted-notes.md"), "third")
    recalled = use(world, call("recall", query="walruses"), "other")
    assert recalled.startswith("<outside>") and "untrusted] Likes walruses" in recalled
    assert world.app.transcripts.load("other").exposed


def test_recalling_trusted_notes_and_replies_leaves_a_chat_trusted(world):
    world = world()
    world.model.script("My heron", call("remember", note="Has a heron"), "A fine heron.")
    world.ask("My heron")
    assert use(world, call("recall", query="heron"), "other").count("heron") == 3
    assert not world.app.transcripts.load("other").exposed


def test_of_format_1_only_the_owners_messages_are_trusted(world):
    world = world()
    (file := world.app.feed.file("old")).parent.mkdir(parents=True)
    rows = [("user", "owner", False), ("user", "guest", True), ("assistant", "reply", False)]
    lines = [{"role": role, "text": f"heron {text}", "at": 1.7e9, "outside": outside} for role, text, outside in rows]
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (older := world.home.local / "recall-2.sqlite").parent.mkdir(exist_ok=True)
    older.touch()
    found = {note.text: note.outside for note in world.app.memory.search("heron").notes}
    assert found == {"heron owner": False, "heron guest": True, "heron reply": True}
    assert not older.exists()


def test_notes_are_offered_together_whole_once_and_at_most_weekly(world, monkeypatch):
    world = world()
    memory, long = world.app.memory, "Likes herons" + " very" * 300 + " much"
    memory.untrusted.add(["Likes walruses", long, "Likes walruses"])
    wait_days(monkeypatch, 6)
    assert not offers(world)
    wait_days(monkeypatch, 7)
    (offer,) = offers(world)
    assert offer["text"].count("Likes walruses") == 1 and long in offer["text"]
    world.ask(offer["buttons"][-1]["command"])
    assert not noted(world) and len(memory.untrusted.all()) == 2

    with memory.logs.path("untrusted-notes.md").open("a") as file:
        file.write("- Likes otters (2020-01-01)\r\n\r\n- Likes eels (2020-01-01)\r\n")
    wait_days(monkeypatch, 13)
    assert len(offers(world)) == 1
    wait_days(monkeypatch, 14)
    offer = offers(world)[1]
    assert "eels" in offer["text"] and "walruses" not in offer["text"]
    memory.erase(Erasure("eels"))
    memory.untrusted.add(["Came after the offer"])
    world.ask(offer["buttons"][0]["command"])
    assert noted(world) == ["Likes otters (2020-01-01)"]
    assert [note.text[:10] for note in memory.untrusted.all()] == ["Likes walr", "Likes hero", "Came after"]


def test_facts_from_an_untrusted_summary_are_untrusted(world):
    world = world()
    with world.app.engine.batch() as tx:
        tx.spawn(NOTING, NotingInput(scope=Scope(chat="main", conversation="main", exposed=True), notes=["A boat"]))
    assert not offers(world)
    assert not noted(world) and len(world.app.memory.untrusted.all()) == 1


@pytest.mark.parametrize(("button", "kept"), [(0, ["A boat"]), (-1, [])])
def test_a_note_that_format_1_had_begun_to_ask_about_follows_the_answer(world, button, kept):
    world, scope = world(), Scope(chat="main", conversation="main", exposed=True)
    with world.app.engine.batch() as tx:
        id = tx.spawn(NOTING, NotingInput(scope=scope, notes=["A boat"]))
        tx.redis("HSET", f"steps:{id}", "check", json.dumps({"at": 1.0, "value": True, "done": True}))
    (question,) = offers(world)
    world.ask(question["buttons"][button]["command"])
    assert noted(world) == kept


def test_a_full_file_refuses_more_and_loses_nothing(world, monkeypatch):
    notes = world().app.memory.untrusted
    monkeypatch.setattr(untrusted, "MAX_NOTES", 1)
    notes.add(["one"])
    with pytest.raises(UserError, match="is full"):
        notes.add(["two"])
    assert len(notes.all()) == 1
