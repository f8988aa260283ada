"""/forget, checked by searching every byte of the home and of Redis."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.durable import erasing as redis_erasing
from agentd.durable import runner
from agentd.loop import erasing
from agentd.loop.maintenance import Maintenance
from agentd.loop.store.erasures import Erasures
from agentd.loop.store.transcripts import Transcripts
from agentd.memory.index import Index
from agentd.safety.history_erasing import ErasableHistory
from agentd.storage.erasure import Erasure
from tests.support.channeling import pocket_in
from tests.support.harness import until
from tests.support.rig import Crash
from tests.support.scripted.model import call

READ = {"string": ["GET"], "hash": ["HGETALL"], "set": ["SMEMBERS"], "stream": ["XRANGE", "-", "+"]}
READ |= {"list": ["LRANGE", 0, -1], "zset": ["ZRANGE", 0, -1], "none": ["EXISTS"]}


def copies(app, word="raquux"):
    """The files, git objects and keys that hold the word."""

    def value(key):
        command, *arguments = READ[app.engine.query("TYPE", key)]
        return f"{key} {app.engine.query(command, key, *arguments)}".encode()

    def read(file):
        try:
            return file.read_bytes()
        except OSError:  # a folder, a socket, or a draft that has gone
            return b""

    root = app.home.root
    places = {str(file.relative_to(root)): read(file) for file in root.rglob("*")}
    places |= {f"redis {key}": value(key) for key in app.engine.query("KEYS", "*")}
    git = ["git", "--git-dir", root / "history", "cat-file", "--batch-all-objects", "--batch"]
    places["git"] = subprocess.run(git, capture_output=True, check=False).stdout
    return sorted(place for place, content in places.items() if word.encode() in content.lower())


def offer(world, chat="main"):
    return [message for message in world.app.feed.messages(chat) if message["buttons"]][-1]


def tap(world, label):
    command = next(each["command"] for each in offer(world)["buttons"] if each["label"] == label)
    reply = world.send(command)
    world.rig.settle()
    return reply


@pytest.fixture
def used(world):
    """The word is in every place that agentd keeps text."""
    world = world()
    app, memory = world.app, world.app.memory
    world.model.script("old chat", "Zebraquux, I see.")
    for chat in ("parked", "renewed"):
        world.ask("old chat: the code is zebraquux", chat)
    world.ask("/new", "renewed")
    Maintenance(app).park_idle(after=-1)
    world.rig.settle()
    world.model.script("keep this", call("remember", note="The code is Zebraquux"), "Noted zebraquux.")
    world.ask("keep this: my code is\nZEBRAQUUX")
    world.file("MEMORY.md", "- Likes tea\n- Code: zebraquux\n")
    world.file("USER.md", "Ada, whose code is zebraquux.\n")
    world.file("memory/archive.md", "- Old code zebraquux\n")
    memory.untrusted.add(["A page says zebraquux"])
    memory.history.settle()
    app.outputs.save("a long result with zebraquux in it")
    memory.search("code")
    return world


def test_nothing_goes_before_the_tap_and_no_byte_is_left_after_it(used):
    used.send("/forget zebraquux")
    assert "I found “zeb…” in 4 notes and 6 messages." in offer(used)["text"] and "backups" in offer(used)["text"]
    before = " ".join(copies(used.app))
    places = "context.jsonl epoch- messages.jsonl outputs/ recall- git untrusted-notes steps: feed: transcript: event:"
    assert [place for place in places.split() if place not in before] == []
    tap(used, "Forget")
    assert used.said()[-1].startswith("Forgotten.")
    assert copies(used.app) == []
    assert (used.home.workspace / "MEMORY.md").read_text() == "- Likes tea\n"
    assert used.app.memory.versions()
    used.model.script("what now", "We go on.")
    for chat, earlier in (("main", "my code is\n[forgotten]"), ("parked", "the code is [forgotten]")):
        assert used.ask("what now", chat) == "We go on."
        assert earlier in used.last.text and "raquux" not in (used.last.text + used.last.system).lower()
    assert not used.model.refused and copies(used.app) == []


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (redis_erasing, "replace"),
        (Index, "scrub"),
        (Transcripts, "begin"),
        (Erasures, "delete"),
        (ErasableHistory, "_git"),
    ],
)
def test_a_crash_on_the_way_leaves_nothing_behind(used, monkeypatch, owner, name):
    real, crashes = getattr(owner, name), []

    def crash_once(*arguments, **options):
        result = real(*arguments, **options)
        if not crashes and (name != "_git" or "--force" in arguments):
            crashes.append(name)
            raise Crash
        return result

    used.send("/forget zebraquux")
    monkeypatch.setattr(owner, name, crash_once)
    tap(used, "Forget")
    assert crashes and used.said()[-1].startswith("Forgotten.") and copies(used.app) == []


@pytest.mark.parametrize(("owner", "name"), [(ErasableHistory, "erase"), (Transcripts, "begin")])
def test_an_erasure_outlasts_any_number_of_crashes_and_keeps_its_progress(used, monkeypatch, owner, name):
    real, scrub, scrubs, scrubs_at_crash = getattr(owner, name), Index.scrub, [], []

    def crash_often(*arguments, **options):
        if len(scrubs_at_crash) < 3 * runner.MAX_CRASHES:
            scrubs_at_crash.append(len(scrubs))
            raise Crash
        return real(*arguments, **options)

    used.send("/forget zebraquux")
    monkeypatch.setattr(runner, "CRASH_DELAY", 0)
    monkeypatch.setattr(Index, "scrub", lambda *arguments: scrubs.append(1) or scrub(*arguments))
    monkeypatch.setattr(owner, name, crash_often)
    tap(used, "Forget")
    assert used.said()[-1].startswith("Forgotten.") and copies(used.app) == []
    assert not used.app.engine.runs(status="failed")
    assert len(scrubs_at_crash) == 3 * runner.MAX_CRASHES and len(set(scrubs_at_crash)) == 1


def test_a_run_waits_when_git_finds_the_disk_full(world, monkeypatch, tmp_path):
    world = world()
    (world.home.workspace / "MEMORY.md").write_text("- A fact\n")
    (git := tmp_path / "git").write_text(f"#!/bin/sh\nexec {shutil.which('git')} --version > /dev/full\n")
    git.chmod(0o755)
    with monkeypatch.context() as full:
        full.setenv("PATH", str(tmp_path))
        id = world.rig.start(lambda ctx: ErasableHistory(world.home).commit("Save"))
        world.rig.settle()
    assert not world.app.engine.get(id).finished
    assert world.rig.ended(id).status == "completed"


def test_the_agent_can_only_offer_it_and_a_group_cannot_ask(world):
    world = world()
    note = world.home.workspace / "MEMORY.md"
    note.write_text("- Code: zebraquux\n")
    world.model.script("forget my code", call("forget", text="zebraquux"), "Tap to erase it.")
    world.ask("forget my code")
    assert tap(world, "Keep") == "Kept." and "has ended" in tap(world, "Forget")
    assert "zebraquux" in note.read_text()
    world.ask("forget my code")
    tap(world, "Forget")
    assert copies(world.app) == []
    assert "Give the text" in world.send("/forget")
    with world.app.engine.batch() as tx:
        world.app.chats.update(tx, "group", private=0)
    assert "private chat" in world.send("/forget code", "group")


def test_a_key_is_replaced_and_its_note_stays(used):
    with used.app.engine.batch() as tx:
        erasing.erase(used.app, tx, "zebraquux", "[secret CODE]")
    used.rig.settle()
    assert copies(used.app) == [] and "Code: [secret CODE]" in (used.home.workspace / "MEMORY.md").read_text()


@pytest.mark.parametrize("word", ["main", "end", "owner", "reply", "completed", "message", "forgotten"])
def test_forgetting_a_word_that_the_records_use_breaks_nothing(world, word):
    world = world()
    world.model.script("hello", "Hi.")
    world.ask(f"hello {word}")
    world.send(f"/forget {word}")
    tap(world, "Forget")
    assert world.said()[-1].startswith("Forgotten.") and world.ask("hello") == "Hi."
    assert "hello [forgotten]" in world.last.text


def test_a_short_text_matches_whole_words_in_any_case_accent_or_spacing():
    assert Erasure("ann").text("Planning with Ánn, and Ann's dog") == "Planning with [forgotten], and [forgotten]'s dog"
    assert Erasure("Große  Straße").text("in der GROSSE\nSTRASSE 5") == "in der [forgotten] 5"
    assert Erasure("서울").text("나는 서울에서 산다") == "나는 [forgotten]에서 산다"


@given(st.text(), st.text(st.characters(categories=["L", "Nd"]), min_size=8), st.text())
def test_erased_json_is_json_without_the_text(before, wanted, after):
    erasure = Erasure(wanted)
    text = json.loads(redis_erasing.erased_json(erasure, json.dumps({"text": f"{before} {wanted} {after}"})))["text"]
    assert "[forgotten]" in text and not erasure.found_in(text)


@given(st.text(st.sampled_from('aÉß"/\\\t\x01 '), min_size=2).filter(lambda text: len(text.strip()) > 1), st.booleans())
def test_the_quick_test_misses_nothing_that_json_escapes(wanted, is_ascii):
    line = json.dumps({"text": wanted.upper()}, ensure_ascii=is_ascii).replace("/", "\\/")
    assert Erasure(wanted).may_be_in_json(line)


def test_only_the_lines_that_may_hold_the_text_are_parsed(world, monkeypatch):
    app, parsed, real = world().app, [], redis_erasing.erased_json
    lines = [json.dumps({"text": text, "cursor": "1-0"}) + "\n" for text in ("one", "two", "a zebraquux", "four")]
    (file := app.feed.file("old")).parent.mkdir(parents=True)
    file.write_text("".join(lines))
    monkeypatch.setattr(erasing, "BLOCK_BYTES", len(lines[0] + lines[1]) + len('{"text": "a zebra'))
    monkeypatch.setattr(redis_erasing, "erased_json", lambda erasure, text: parsed.append(text) or real(erasure, text))
    with app.engine.batch() as tx:
        id = erasing.erase(app, tx, "zebraquux")
    erasing.Eraser(app).run_offline(id)
    assert [json.loads(line)["text"] for line in file.read_text().splitlines()] == [
        "one",
        "two",
        "a [forgotten]",
        "four",
    ]
    assert {line for line in lines if line.strip() in parsed} == {lines[2]}


def test_over_telegram_http_and_the_command_line_with_redis_and_its_log(tmp_path):
    with pocket_in(tmp_path) as pocket:
        daemon, side = pocket.daemon.start(), pocket.side("telegram")
        words = "zebraquux", "okapiquux", "tapirquux", "lemurquux"
        side.say(side.script(call("remember", note=" ".join(words)), "Noted.") + " " + " ".join(words))
        side.heard("Noted.")
        assert any("appendonly" in place for place in copies(daemon.app))
        sent = side.say("/forget zebraquux")
        side.server.tap(side.heard("I found “"), "Forget")
        side.heard("Forgotten.")
        assert sent.deleted and not any("delete it yourself" in text for text in side.texts())
        until(lambda: not copies(daemon.app))  # Redis deletes its old log in the background
        side.round_trip()
        daemon.command("web", "/forget okapiquux")
        daemon.command("web", daemon.heard("web", "I found “")["buttons"][0]["command"])
        daemon.heard("web", "Forgotten.")
        until(lambda: not copies(daemon.app, "okapiquux"))
        assert "Forgotten." in daemon.cli("memory", "forget", "tapirquux", "--yes").stdout
        until(lambda: not copies(daemon.app, "tapirquux"))
        daemon.stop()
        assert "Forgotten." in daemon.cli("memory", "forget", "lemurquux", "--yes").stdout
        daemon.start()
        side.round_trip()
        assert not copies(daemon.app, "quux") and not daemon.model.refused
