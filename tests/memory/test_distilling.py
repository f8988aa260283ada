"""Distillation and its heartbeat, with the whole app in this process."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.memory import distiller, revising
from agentd.memory.revising import Changes
from agentd.storage.erasure import Erasure
from tests.support.rig import Crash
from tests.support.scripted.model import Answer, Call, call, calls, error, in_turn, say

OLD = "# Memory\n" + "".join(f"- Lasting fact number {n} (2025-01-0{n})\n" for n in range(1, 9))


def is_distillation(request):
    return "update_memory" in request.tools


def update(**changes):
    return call("update_memory", **changes)


def notes_in(request):
    return re.findall(r"(?m)^- \S+ \d\d:\d\d (.*)$", request.text.partition("New notes:")[2])


class Mind:
    def __init__(self, world, **options):
        self.world = world(**options)
        self.library = self.world.app.memory
        self.file = self.world.home.workspace / "MEMORY.md"
        self.file.write_text(OLD)
        self.answer(lambda request: update(add=notes_in(request)))

    def answer(self, step):
        self.world.model.when(is_distillation, step)

    def log(self, *texts, hours_ago=0):
        at = datetime.now(UTC) - timedelta(hours=hours_ago)
        self.library.logs.append(f"memory/{at.date()}.md", [f"- {at:%H:%M} {text}" for text in texts])

    def distil(self):
        with self.world.app.engine.batch() as tx:
            id = distiller.start(tx)
        return self.world.rig.ended(id)

    def beat(self):
        self.library.heartbeat()
        self.world.rig.settle()

    @property
    def asked(self):
        return [request for request in self.world.model.requests if is_distillation(request)]

    @property
    def waiting(self):
        return [note.text for note in self.library.backlog.waiting()]


@pytest.fixture
def mind(world):
    return Mind(world)


def test_a_fact_is_in_a_new_conversations_prompt_before_and_after_distillation(mind):
    mind.world.model.script("I moved", call("remember", note="Lives in Bergen"), "Noted")
    mind.world.ask("I moved")
    mind.world.ask("hello", "second")
    assert "Lives in Bergen" in mind.world.last.system
    assert mind.distil().status == "completed"
    assert "haiku" in mind.asked[0].model
    assert re.search(r"- Lives in Bergen \(\d{4}-\d\d-\d\d\)\n$", mind.file.read_text())
    mind.world.ask("hello", "third")
    assert mind.world.last.system.count("Lives in Bergen") == 1
    assert mind.world.app.engine.query("XLEN", "event:memory.distilled") == 1


def test_the_heartbeat_calls_a_model_only_for_enough_notes_or_old_ones(world):
    for texts, hours_ago, expected in (([], 0, 0), (["new"], 7, 0), (["old"], 9, 1), (["x" * 1500] * 3, 0, 1)):
        mind = Mind(world)
        mind.world.model.requests.clear()
        mind.log(*texts, hours_ago=hours_ago)
        mind.library.heartbeat()
        mind.beat()
        assert len(mind.asked) == len(mind.world.app.engine.runs(kind="distillation")) == expected


def test_each_note_of_a_large_backlog_is_distilled_once_however_the_logs_are_edited(mind, monkeypatch):
    monkeypatch.setattr(distiller, "MAX_BATCH_LENGTH", 1500)
    chatter = [f"chatter {n}" for n in range(150)]
    for day in range(30):
        mind.log(*chatter[day * 5 : day * 5 + 5], *[f"lasting {day}"] * (day % 10 == 0), hours_ago=24 * (31 - day))
    mind.answer(lambda request: update(add=[note for note in notes_in(request) if "lasting" in note]))
    mind.beat()
    oldest = min((mind.world.home.workspace / "memory").glob("2*.md"))
    oldest.write_text("- 00:00 written in later\n" + oldest.read_text().partition("\n")[2])
    mind.distil()
    distilled = [note for request in mind.asked for note in notes_in(request)]
    assert len(mind.asked) > 3
    assert sorted(distilled) == sorted([*chatter, "lasting 0", "lasting 10", "lasting 20", "written in later"])
    assert re.findall(r"lasting \d+", mind.file.read_text()) == ["lasting 0", "lasting 10", "lasting 20"]


@pytest.mark.parametrize(
    "answer",
    [
        say(""),
        say("Here is the new file."),
        update(add=["half"]).but(stop_reason="max_tokens"),
        Answer(calls=(Call("update_memory", '{"add": ["bro'),)),
        update(content="the whole file"),
        calls(update(add=["one"]), update(add=["two"])),
        update(remove=[f"Lasting fact number {n}" for n in range(1, 8)]),
        error(400),
    ],
    ids=["empty", "no call", "cut off", "broken", "other arguments", "two calls", "shrinking", "failed"],
)
def test_a_bad_answer_changes_nothing_and_leaves_the_cursor(mind, answer):
    mind.log("Lives in Bergen")
    mind.answer(answer)
    assert mind.distil().status == "failed"
    assert (mind.file.read_text(), mind.waiting) == (OLD, ["Lives in Bergen"])
    assert mind.library.problems()


def test_a_damaged_cursor_stops_no_turn_and_is_made_anew(mind):
    mind.log("Lives in Bergen")
    mind.library.backlog.cursor.write_text('{"memory/')
    mind.world.ask("hello")
    assert "Lives in Bergen" in mind.world.last.system
    assert mind.distil().status == "completed"
    assert not mind.waiting


def test_a_refused_answer_is_tried_again_with_the_reason_and_failures_slow_the_heartbeat(mind):
    mind.log("Lives in Bergen")
    mind.answer(in_turn(say("Done."), update(add=["Lives in Bergen"]), say("No.")))
    assert mind.distil().status == "completed"
    assert "not exactly one call" in mind.asked[1].text
    mind.log("old", hours_ago=9)
    mind.distil(), mind.distil()
    before = len(mind.asked)
    mind.beat()
    assert len(mind.asked) == before


def test_newer_facts_replace_older_ones_which_stay_searchable_and_can_be_rolled_back(mind):
    mind.log("It has changed")
    mind.answer(update(replace=[{"old": "- Lasting fact number 2", "new": "Walrus (2026-05-08)"}], remove=["number 3"]))
    run = mind.distil()
    assert mind.file.read_text().splitlines()[1:4] == [
        OLD.splitlines()[1],
        "- Walrus (2026-05-08)",
        OLD.splitlines()[4],
    ]
    assert mind.library.search("fact number 3").notes[0].file == "memory/archive.md"
    assert mind.library.versions()[0].run == run.id
    mind.library.rollback()
    assert mind.file.read_text() == OLD


def test_what_the_owner_edits_or_forgets_meanwhile_stays_that_way(mind):
    edited = OLD.replace("number 2", "number 2, corrected") + "My own line\n"

    def edit(request):
        mind.file.write_text(edited)
        return update(add=["New (2026-05-08)"], remove=["Lasting fact number 2"])

    def forget(request):
        mind.library.erase(Erasure("secret"))
        return update(add=notes_in(request))

    mind.answer(edit)
    mind.log("first")
    mind.distil()
    assert mind.file.read_text() == f"{edited}- New (2026-05-08)\n"
    mind.answer(forget)
    mind.log("a secret", "harmless")
    mind.distil()
    assert "harmless" in mind.file.read_text() and "secret" not in mind.file.read_text()


@pytest.mark.parametrize("point", ["append", "write", "commit", "advance"])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_at_any_point_loses_nothing_and_doubles_nothing(mind, monkeypatch, point, when):
    mind.log("Lives in Bergen")
    mind.answer(update(add=["Lives in Bergen"], replace=[{"old": "Lasting fact number 1", "new": "Walrus"}]))
    owner = {"commit": mind.library.history, "advance": mind.library.backlog}.get(point, mind.library.logs)
    real = getattr(owner, point)

    def crash(*arguments):
        monkeypatch.setattr(owner, point, real)
        if when == "after":
            real(*arguments)
        assert "Bergen" in mind.file.read_text() + mind.library.backlog.section()
        raise Crash

    monkeypatch.setattr(owner, point, crash)
    run = mind.distil()
    assert (run.status, run.recoveries, len(mind.asked), mind.waiting) == ("completed", 1, 1, [])
    everything = mind.file.read_text() + mind.library.logs.read("memory/archive.md")
    assert [everything.count(part) for part in ("Bergen", "Walrus", "number 1", "number 2")] == [1, 1, 1, 1]


def test_the_file_stays_within_its_budget_and_says_where_the_rest_went(world):
    mind = Mind(world, memory={"budget": 500})
    mind.file.write_text(f"{OLD}- Ask before deleting\n")
    mind.log(*(f"A newer fact, number {n}" for n in range(7)))
    mind.distil()
    text = mind.file.read_text()
    assert len(text) <= 500
    assert all(part in text for part in ("Ask before deleting", "newer fact, number 0", "fact number 8", "archive.md"))
    found = [note for note in mind.library.search("lasting fact number 1").notes if not note.role]
    assert found[0].file == "memory/archive.md"


FILLER = [f"Saw a film with a friend on evening {n} of the winter holidays (2026-02-01)" for n in range(100, 290)]
OWNER = ["The owner's name is Ada (2019-01-01)", "Time zone: Europe/Oslo (2019-01-01)"]


def fill(mind, entries):
    mind.file.write_text("# Memory\n" + "".join(f"- {entry}\n" for entry in entries))
    mind.log("Likes tea")


@pytest.mark.parametrize("place", [0, 95, 190])
def test_a_full_memory_keeps_what_matters_wherever_it_stands_and_says_what_left(mind, place):
    vital = [*OWNER, "Allergic to nuts (2019-01-01)"]
    fill(mind, FILLER[:place] + vital + FILLER[place:])
    run, text = mind.distil(), mind.file.read_text()
    assert len(text) <= 8000 and all(entry in text for entry in [*vital, "Likes tea"])
    assert sorted(run.result["left"]) == [entry for entry in FILLER if entry not in text]
    (notice,) = mind.world.said()
    assert f"{len(run.result['left'])} entries left MEMORY.md" in notice and run.result["left"][0] in notice


def test_entries_are_merged_before_any_is_evicted_and_the_models_ranking_decides_the_rest(world):
    mind = Mind(world, memory={"budget": 500})
    others = ["Heißt Ada Lovelace", "Is writing a thesis on moss (2018-01-01)", f"Once saw {'a heron, ' * 30}"]
    fill(mind, OWNER + others + FILLER[:5])
    merge = update(
        replace=[{"old": FILLER[0], "new": "Saw films all winter"}],
        remove=[*FILLER[1:5], OWNER[0]],
        keep=["Heißt"],
        archive=["Time zone", "Heißt", "heron", "thesis"],
    )
    mind.answer(in_turn(update(add=[f"Likes {'green ' * 10}tea"]), merge))
    assert mind.distil().result["left"] == [*FILLER[:5], others[2].strip()]
    assert all(part in mind.file.read_text() for part in (*OWNER, *others[:2], "films all winter", "tea"))


def test_a_crash_after_eviction_still_says_what_left(mind, monkeypatch):
    fill(mind, OWNER + FILLER)
    real = mind.library.history.commit

    def crash(*arguments):
        monkeypatch.setattr(mind.library.history, "commit", real)
        raise Crash

    mind.library.history.settle()
    monkeypatch.setattr(mind.library.history, "commit", crash)
    run = mind.distil()
    assert run.recoveries == 1
    assert sorted(run.result["left"]) == [entry for entry in FILLER if entry not in mind.file.read_text()] != []
    assert len(mind.world.said()) == 1


def test_logs_are_kept_unless_a_retention_is_set_and_they_are_distilled(world):
    for options, left in (({}, 2), ({"keep_logs": "30d"}, 1)):
        mind = Mind(world, memory=options)
        mind.log("ancient", hours_ago=24 * 40)
        mind.log("recent", hours_ago=24 * 20)
        mind.beat()
        assert "ancient" in mind.file.read_text()
        mind.beat()
        assert len(list((mind.world.home.workspace / "memory").iterdir())) == left


FACTS = st.lists(st.text("abc", min_size=1, max_size=3).map(lambda word: f"<{word * 30}>"), max_size=8, unique=True)


@settings(max_examples=100)
@given(old=FACTS, add=FACTS, remove=FACTS, ending=st.sampled_from(["\n", "\r\n"]))
def test_every_entry_stays_or_is_archived_and_the_budget_holds(old, add, remove, ending):
    seen = "".join(f"- {fact}{ending}" for fact in old)
    changes = Changes(add=add, remove=remove)
    revised = revising.revise(seen, seen, changes, "2026-05-08")
    fitted = revising.fit(revised, seen, 500)
    assert len(fitted.text) <= 500
    assert all(fact in fitted.text + "".join(fitted.left) for fact in old + add)
    assert revising.revise(seen, revised.text, changes, "2026-05-08").text == revised.text
