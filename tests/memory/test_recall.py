"""The files of the memory, and the search over them."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentd.errors import UserError
from agentd.memory import index, words
from agentd.memory.notes import parse
from agentd.memory.store import MemoryStore
from agentd.storage.config import Settings
from agentd.storage.erasure import Erasure
from agentd.storage.home import Home
from tests.support.harness import until

LOG = "memory/2026-05-08.md"


def library_in(folder, zone="UTC"):
    home = Home(folder)
    home.create()
    return MemoryStore(home, Settings(timezone=zone))


@pytest.fixture
def library(tmp_path):
    return library_in(tmp_path / "home")


def save(library, file, text):
    path = library.home.workspace / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def talk(library, conversation, *texts, **details):
    path = library.home.conversation(conversation) / "messages.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps({"role": "user", "text": text, "at": 1.78e9, **details}) + "\n" for text in texts)
    return path


def found(library, query, **options):
    return [note.text for note in library.search(query, **options).notes]


def test_a_hand_written_log_with_a_bom_and_crlf_reads_like_a_clean_one(library):
    text = (
        "# 2026-05-08\n\n## Rome\nWe stay at the\nHotel Aventino.\n\n---\n* 9:05 Booked the train\n  for two\n1. Pack"
    )
    save(library, "memory/2026-5-8 Trip.MD", "\ufeff" + text.replace("\n", "\r\n"))
    assert [str(note) for note in library.backlog.waiting()] == [
        "2026-05-08 Rome",
        "2026-05-08 We stay at the Hotel Aventino.",
        "2026-05-08 09:05 Booked the train for two",
        "2026-05-08 Pack",
    ]
    assert library.search("hotel in Rome").notes[0].source == "memory/2026-5-8 Trip.MD:4"


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_a_log_is_dated_in_the_owners_time_zone(tmp_path, zone):
    library, before = library_in(tmp_path, zone), datetime.now(ZoneInfo(zone))
    library.logs.remember(["Tea, not coffee"], time.time())
    [note] = library.backlog.waiting()
    assert note.at in {f"{at:%Y-%m-%d %H:%M}" for at in (before, datetime.now(ZoneInfo(zone)))}


def test_notes_from_many_writers_all_survive_and_a_replay_adds_none(library):
    started, texts = time.time(), [f"fact {number}" for number in range(40)]
    save(library, f"memory/{datetime.now(library.settings.zone).date()}.md", "no newline")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: library.logs.remember([text], started), texts * 2))
    assert sorted(note.text for note in library.backlog.waiting()) == sorted([*texts, "no newline"])


def test_a_replay_days_later_adds_nothing_but_the_same_words_said_anew_do(library):
    then = datetime.fromtimestamp(time.time() - 3 * 86400, library.settings.zone)
    save(library, f"memory/{then.date()}.md", f"- {then:%H:%M} Took the pill\n")
    library.logs.remember(["Took the pill"], then.timestamp())
    assert len(list(library.backlog.waiting())) == 1
    library.logs.remember(["Took the pill"], time.time())
    assert len(list(library.backlog.waiting())) == 2


@settings(max_examples=60)
@given(st.text(min_size=1).filter(str.split))
@example("Am allergic to nuts")
@example("2026-05-08")
def test_any_note_reads_back_as_one_note(text):
    line = " ".join(text.split())
    assert [note.text for note in parse(LOG, f"- 10:00 {line}\n")] == [line]


def test_the_section_is_bounded_says_what_it_left_out_and_follows_edits(library):
    for day in range(1, 29):
        save(library, f"memory/2026-02-{day:02}.md", "".join(f"- 10:00 note {day}/{n}\n" for n in range(100)))
    section = library.backlog.section()
    assert len(section) < 6200
    assert section.endswith("- 2026-02-28 10:00 note 28/99")
    assert "left out" in section.splitlines()[0]
    save(library, "memory/2026-02-28.md", "- 11:00 rewritten by hand")
    assert library.backlog.section().endswith("rewritten by hand")


def test_no_symlink_is_followed(library, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    (private / "2026-05-08.md").write_text("- the private word")
    workspace = library.home.workspace
    (workspace / "MEMORY.md").unlink()
    (workspace / "MEMORY.md").symlink_to(private / "2026-05-08.md")
    (workspace / "memory").symlink_to(private)
    assert not found(library, "private") and not library.backlog.section()
    with pytest.raises(UserError, match="symlink"):
        library.logs.remember(["a note"], time.time())

    (workspace / "memory").unlink()
    (workspace / "memory").mkdir()
    today = f"memory/{datetime.now(library.settings.zone).date()}.md"
    (workspace / today).symlink_to(private / "2026-05-08.md")
    os.mkfifo(workspace / LOG)
    assert not found(library, "private") and not library.backlog.section()
    assert set(library.logs.unreadable()) == {"MEMORY.md", today, LOG}
    with pytest.raises(OSError):
        library.logs.remember(["a note"], time.time())
    assert [file.read_text() for file in private.iterdir()] == ["- the private word"]


NOTES = {
    "cafe zurich": "Café Müller in Zürich",
    "TROMSO": "Flight to Tromsø",
    "strasse": "Die Straße ist gesperrt",
    "οδος": "Η οδός Ερμού",  # noqa: RUF001
    "我的猫叫什么": "我有一只猫叫小白",
    "北京": "下周去北京出差",
    "ラーメンが好き": "東京でラーメンを食べた",
    "서울": "서울에서 회의",
    "부산에는": "부산을 좋아한다",
    "こーひー": "毎朝コーヒーを飲む",
    "กาแฟ": "ฉันชอบดื่มกาแฟตอนเช้า",
    "مدرسه": "ذهبت إلى المَدْرَسَة",
    "بالقاهرة": "أسكن في القاهرة",
    "احمد": "اتصل بأحمد",
    "ירושלים": "אני גר בִּירוּשָׁלַיִם",
    "והכלב": "יש לי כלב",
    "kedi": "Kedimin adi Pamuk",
    "sütleri": "Markette süt yok",
    "IZMIR": "İzmir'de toplanti",
    "Mueller": "Café Müller in Zürich",
    "Köln": "Umzug nach Koeln",
    "what did I buy?": "Bought new shoes",
    "the restaraunt": "The restaurant was full",
    '"dentist" AND (NOT': "The dentist is Dr Berg",
    "to be or not to be": "To be or not to be",
}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    library = library_in(tmp_path_factory.mktemp("varied"))
    save(library, LOG, "".join(f"- 10:00 {note}\n" for note in NOTES.values()))
    return library


@pytest.mark.parametrize("query", NOTES)
def test_recall_sees_through_accents_scripts_word_forms_and_operators(varied, query):
    assert found(varied, query)[0] == NOTES[query]


@settings(max_examples=100)
@given(
    st.text(st.characters()) | st.lists(st.sampled_from([*"\"'*^:-+(){} ", "NEAR", "OR", "text", "be"])).map("".join)
)
def test_any_text_is_a_valid_query(varied, query):
    assert set(found(varied, query)) <= set(NOTES.values())


def test_a_date_in_the_query_picks_the_day_and_an_answer_is_found_by_its_question(library):
    for day in ("2025-05-08", "2026-05-08", "2026-05-09", "2026-06-08"):
        save(library, f"memory/{day}.md", "- 10:00 Went swimming\n")
    for query in ("swimming on 8 May 2026", "swimming May 8th, 2026", "swimming 2026-05-08"):
        assert library.search(query).notes[0].file == LOG
    talk(library, "main", "Which boiler do we have?", "A Vaillant.")
    assert "A Vaillant." in found(library, "boiler model")[:2]


def test_several_wordings_are_searched_at_once_and_a_neighbour_is_marked(library):
    save(library, LOG, "- 10:00 The car is red\n- 10:01 Lunch was late\n")
    save(library, "memory/2026-06-01.md", "- 10:00 Our vehicle needs tyres\n")
    notes = library.search_each(["red car", "vehicle", "car"], 10, None, None).notes
    assert [(note.text, note.label.endswith("context")) for note in notes] == [
        ("The car is red", False),
        ("Our vehicle needs tyres", False),
        ("Lunch was late", True),
    ]


def test_a_note_that_holds_all_of_a_querys_common_words_is_found_among_many(library):
    lines = ["- apple pear plum", *(f"- {('apple', 'pear', 'plum')[n % 3]} {n}" for n in range(15_000))]
    save(library, LOG, "\n".join(lines))
    assert found(library, "apple pear plum")[0] == "apple pear plum"


def test_the_index_follows_edits_and_can_be_deleted_or_damaged(library):
    log = save(library, LOG, "- one walrus\n- two herons\n")
    save(library, "MEMORY.md", "# Memory\n- Likes walruses (2026-01-02)\n")
    assert {note.label for note in library.search("walrus").notes} == {
        f"{LOG}:1, 2026-05-08",
        "MEMORY.md:2, 2026-01-02",
    }
    save(library, LOG, "- one walrus\n- three otters\n")
    assert (found(library, "heron"), found(library, "otter")) == ([], ["three otters"])
    library.index.path.unlink()
    assert found(library, "otter") == ["three otters"]
    library.index.path.write_text("not a database" * 100)
    assert found(library, "otter") == ["three otters"]
    log.unlink()
    assert not found(library, "otter")


def test_only_what_is_new_is_indexed(library, monkeypatch):
    save(library, LOG, "- old note\n")
    talk(library, "main", "old message")
    library.index.update()
    indexed = []
    monkeypatch.setattr(words, "indexed", lambda text: indexed.append(text) or text)
    restarted = MemoryStore(library.home, library.settings)
    restarted.index.update()
    assert not indexed
    save(library, LOG, "- old note\n- new note\n")
    talk(library, "main", "new message")
    restarted.index.update()
    assert indexed == ["new note", "new message"]


def test_only_the_changed_messages_of_a_rewritten_conversation_are_indexed_again(library, monkeypatch):
    monkeypatch.setattr(index, "LINES_PER_BATCH", 2)
    path = talk(library, "main", "one", "two", "walrus", "four", "heron")
    library.index.update()
    indexed = []
    monkeypatch.setattr(words, "indexed", lambda text: indexed.append(text) or text)
    path.unlink()
    talk(library, "main", "one", "two", "otter", "four")
    library.index.update()
    assert sorted(indexed) == ["heron", "otter", "walrus"]
    assert [found(library, word) for word in ("walrus", "heron", "otter")] == [[], [], ["otter"]]


def test_a_search_looks_only_at_conversations_that_are_active_or_have_come_or_gone(library):
    library = MemoryStore(library.home, library.settings, active=lambda since: ["busy"])
    quiet = talk(library, "quiet", "old walrus")
    talk(library, "busy", "hello")
    assert found(library, "walrus") == ["old walrus"]
    talk(library, "busy", "busy otter")
    talk(library, "quiet", "quiet otter")
    talk(library, "imported", "a heron")
    assert (found(library, "otter"), found(library, "walrus")) == (["busy otter"], ["old walrus"])
    assert found(library, "heron") == ["a heron"]
    library.index.update()
    assert len(found(library, "otter")) == 2
    library.index.path.unlink()
    assert len(found(library, "otter")) == 2
    shutil.rmtree(quiet.parent)
    assert found(library, "otter") == ["busy otter"]


def test_a_torn_or_rewritten_conversation_is_followed(library):
    path = talk(library, "a/b.c", "first walrus")
    with path.open("a") as file:
        file.write('{"text": "torn wal')
    assert found(library, "walrus") == ["first walrus"]
    with path.open("a") as file:
        file.write("\n")
    talk(library, "a/b.c", "second walrus")
    assert found(library, "walrus") == ["second walrus", "first walrus"]
    path.unlink()
    talk(library, "a/b.c", "another walrus", "x" * 500)
    assert found(library, "walrus") == ["another walrus"]


def test_a_slow_index_does_not_hold_up_a_search_and_catches_up(library, monkeypatch):
    save(library, LOG, "- one walrus\n")
    gate, read = threading.Event(), library.logs.notes
    monkeypatch.setattr(library.logs, "notes", lambda file: gate.wait() and read(file))
    assert not library.search("walrus", timeout=0.01).complete
    gate.set()
    assert until(lambda: found(library, "walrus", timeout=0)) == ["one walrus"]


def test_a_source_opens_with_its_surroundings(library):
    talk(library, "main", *(f"message {number}" for number in range(30)))
    source = library.search("message 20").notes[0].source
    assert [note.text for note in library.around(source).notes] == [f"message {n}" for n in range(15, 26)]
    for wrong in ("", "../config.toml:1", "conversations/main", f"conversations/main:{'9' * 30}"):
        with pytest.raises(UserError, match="nothing at"):
            library.around(wrong)


def test_forgetting_leaves_no_trace_in_the_files_or_the_index_even_when_it_is_rebuilt(library):
    log = save(
        library, LOG, b"- 10:00 caf\xe9 stays\r\n- 10:01 The PIN is\r\n  Zebr\xe4quux\r\n- 10:02 so does this\r\n"
    )
    save(library, "MEMORY.md", "- pin: zebraquux (2026-05-08)\n")
    messages = talk(library, "main", "my pin is zebraquux", "hello")
    matches = library.containing("ZEBRAQUUX")
    assert len(matches) == 3
    messages.write_text(messages.read_text().replace("zebraquux", "[removed]"))  # of the same length
    library.erase(Erasure("ZEBRAQUUX"))
    assert log.read_bytes() == b"- 10:00 caf\xe9 stays\r\n- 10:02 so does this\r\n"
    assert not any(b"raquux" in file.read_bytes() for file in library.home.local.iterdir())
    library.index.path.unlink()
    assert (found(library, "zebraquux"), found(library, "hello")) == ([], ["hello"])


def test_the_index_takes_new_messages_while_it_is_scrubbed_and_still_keeps_no_trace(library, monkeypatch):
    path = talk(library, "main", *(f"word{number}" for number in range(5000)), "zebraquux")
    library.index.update()
    library.index.scrub(Erasure("nothing"))  # which leaves one segment, so that the next merge is of just two
    path.write_text(path.read_text().replace("zebraquux", "[removed]"))
    pauses = []

    def search_meanwhile(seconds):
        pauses.append(seconds)
        talk(library, "other", f"heron{len(pauses)}")
        assert library.search("heron", timeout=5).complete

    monkeypatch.setattr(index, "PAGES_PER_MERGE", 1)
    monkeypatch.setattr(index, "time", SimpleNamespace(**vars(time) | {"sleep": search_meanwhile}))
    library.erase(Erasure("zebraquux"))
    assert not any(b"raquux" in file.read_bytes() for file in library.home.local.iterdir())
    assert len(pauses) > 3 and found(library, "word4999")[0] == "word4999"


@pytest.mark.parametrize(
    ("wanted", "written"),
    [("zebraquux", "ZÉBRAQUUX"), ("Straße 5", "STRASSE\n5"), ("100%_a\\b", "100%_A\\b"), ("서울", "서울에서")],
)
def test_what_would_be_erased_is_listed_however_it_is_written(library, wanted, written):
    save(library, LOG, f"- at {written}\n- other\n")
    talk(library, "main", f"at {written}", "othér")
    assert [note.role for note in library.containing(wanted)] == ["", "user"]


def test_a_short_note_comes_before_a_long_message_that_happens_to_hold_the_words(library):
    save(library, "memory/2020-01-01.md", "- The boiler service is in March")
    talk(library, "main", "A boiler. " + "Other things. " * 500 + "A service.")
    assert found(library, "boiler service")[0] == "The boiler service is in March"


def test_a_damaged_record_of_forgotten_messages_is_named(library):
    library.messages.hidden.write_text("{")
    with pytest.raises(UserError, match=r"forgotten\.json is damaged"):
        library.search("anything")
