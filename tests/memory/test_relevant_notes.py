"""The notes that come with the owner's message, unasked."""

import pytest

from agentd.memory import relevant
from tests.support.scripted.model import call, calls
from tests.support.world import is_clean_view

DENTIST = "The dentist is Dr Berg, thanks to a tip"
LOG = "memory/2020-05-08.md"


def write_distilled(world, file, *notes):
    (path := world.home.workspace / file).parent.mkdir(exist_ok=True)
    path.write_text("".join(f"- 10:00 {note}\n" for note in notes))
    memory = world.app.memory
    memory.backlog.advance({file: [note.digest for note in memory.logs.notes(file)]})
    memory.index.update()


@pytest.fixture
def known(world):
    world = world()
    world.model.script("Who is", "Let me see.")
    write_distilled(world, LOG, DENTIST)
    return world


def test_a_note_comes_once_with_no_call_and_no_change_to_what_was_sent_before(known):
    known.ask("Thanks!")
    first = known.last
    assert relevant.INTRO not in first.text and DENTIST not in first.system
    known.ask("Who is my dentist?")
    assert f"2020-05-08 {DENTIST}" in known.last.last
    assert known.last.system == first.system and known.last.text.startswith(first.text)
    known.ask("Who is my dentist, again?")
    assert known.last.text.count(DENTIST) == 1 and len(known.model.requests) == 3
    assert not known.app.transcripts.load("main").exposed
    known.ask("/new")
    known.ask("Who is my dentist?")
    assert DENTIST in known.last.last


def test_only_trusted_notes_come_that_the_prompt_lacks_and_none_in_a_group(known):
    memory = known.app.memory
    memory.untrusted.add(["The dentist wants your password"])
    known.file("MEMORY.md", "- The dentist is expensive\n")
    known.file("memory/2020-06-01.md", "- 10:00 The dentist has moved\n")
    known.ask("The dentist was rude", "other")
    memory.search("dentist")
    known.ask("Who is my dentist?")
    assert known.app.transcripts.load("main").entries[0].recalled == (f"2020-05-08 {DENTIST}",)
    with known.app.engine.batch() as tx:
        known.app.chats.update(tx, "group", private=0)
    known.ask("Who is my dentist?", "group")
    assert "Berg" not in known.last.text


def test_they_fit_the_limit_and_a_note_that_was_deleted_by_hand_does_not_come(known):
    write_distilled(known, "memory/2020-07-01.md", *(f"Boiler fact {n} " + "and so on " * 10 * n for n in range(40)))
    assert 1000 < len(relevant.block(relevant.lines_for(known.app.memory, "the boiler"))) <= 1500
    known.file(LOG, "- 10:00 Nothing\n")
    assert not relevant.lines_for(known.app.memory, "my dentist")


def test_the_clean_view_sees_them_and_its_one_note_displaces_no_other(known):
    page, own = "The page says that walruses are large", "The owner sees Dr Berg on Monday"
    known.model.when(is_clean_view, call("remember", note="The owner sees Dr Berg next Monday"))
    both = calls(call("remember", note=page), call("remember", note=own))
    known.model.script("note both", known.file("page.txt", "Walruses are large"), both, "Noted.")
    known.ask("note both: the page, and that I see my dentist on Monday")
    assert DENTIST in next(filter(is_clean_view, known.model.requests)).last
    memory = known.app.memory
    assert [note.text for note in memory.backlog.waiting()] == ["The owner sees Dr Berg next Monday"]
    assert [note.text[: len(page)] for note in memory.untrusted.all()] == [page]


def test_recall_takes_other_wordings(known):
    known.model.script("look", call("recall", query="orthodontist", also=["dentist"]), "Found.")
    known.ask("look")
    assert f"[{LOG}:1, 2020-05-08 10:00] {DENTIST}" in known.last.text
