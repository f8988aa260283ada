"""Notes and recall as the owner meets them: in chats, over HTTP and on the command line."""

import json
import threading

from agentd.loop.intake import Incoming, receive
from tests.memory.test_distilling import is_distillation, notes_in, update
from tests.support.harness import unique, until
from tests.support.rig import Crash
from tests.support.scripted.model import call, error, in_turn
from tests.support.world import is_summary


def use(world, step, chat="main"):
    marker = unique("use")
    world.model.script(marker, step, "done")
    world.ask(marker, chat)
    return world.last.results[0].text


def noted(world):
    return [note.text for note in world.app.memory.backlog.waiting()]


def test_a_note_reaches_an_open_conversation_without_changing_its_system_prompt(world):
    world = world()
    world.ask("hello", "other")
    before = world.last.system
    assert use(world, call("remember", note="Allergic to\npeanuts")) == "Noted."
    world.ask("again", "other")
    assert world.last.system == before
    assert "Allergic to peanuts" in world.last.last


def test_a_crash_after_the_write_does_not_double_a_note(world, monkeypatch):
    world = world()
    logs = world.app.memory.logs

    def crash(*arguments):
        monkeypatch.setattr(logs, "append", real)
        real(*arguments)
        raise Crash

    real = logs.append
    monkeypatch.setattr(logs, "append", crash)
    use(world, call("remember", note="Only once"))
    assert noted(world) == ["Only once"]


def test_facts_are_noted_before_a_compaction_or_new_and_the_old_messages_are_still_recalled(world):
    world = world()
    world.model.when(is_summary, "The story.\n\nLasting facts:\n- Has a boat")
    world.model.when(lambda request: "has ended" in request.system, "Lasting facts:\n- Has a bike")
    world.ask("The harbour is Sandviken")
    world.ask("/compact")
    world.ask("more")
    world.ask("/new")
    assert noted(world) == ["Has a boat", "Has a bike"]
    world.model.script("Which harbour?", call("recall", query="harbour"), "done")
    world.ask("Which harbour?")
    [line] = world.last.results[0].text.splitlines()
    assert line.startswith("[conversations/main:1, 20") and line.endswith("user] The harbour is Sandviken")
    assert "more" in use(world, call("recall", source="conversations/main:1"))


def test_recalled_outside_text_is_still_outside_text(world):
    world = world()
    with world.app.engine.batch() as tx:
        world.app.chats.say(tx, "news", "The page says walrus", outside=True)
    assert use(world, call("recall", query="walrus")).startswith("<outside>")
    assert world.app.transcripts.load("main").exposed


def test_a_group_has_no_private_memory_and_recalls_only_itself(world):
    world = world()
    world.ask("My walrus is private")
    use(world, call("remember", note="The walrus code is 4711"))
    receive(world.app, Incoming("group", "The group's walrus", private=False))
    world.ask("hello", "group")
    assert use(world, call("recall", query="walrus"), "group").endswith("] The group's walrus")
    assert "4711" not in world.last.system + world.last.text and "remember" not in world.last.tools
    assert "nothing at" in use(world, call("recall", source="conversations/main:1"), "group")


def test_a_long_message_is_recalled_at_the_part_that_matches(world):
    world = world()
    world.ask("filler " * 2000 + "the walrus is called Odd " + "filler " * 2000, "other")
    result = use(world, call("recall", query="walrus"))
    assert "called Odd" in result and len(result) < 800


def test_the_daemon_distils_by_itself_through_a_kill_and_the_commands_manage_the_result(fresh):
    def memory(*arguments, **options):
        done = fresh.cli("memory", *arguments, **options)
        return done.stdout + done.stderr

    gate = threading.Event()
    stalled = update(add=["never arrives"]).but(text="Thinking", gate=gate)
    fresh.model.when(is_distillation, in_turn(stalled, lambda request: update(add=notes_in(request))))
    fresh.start(AGENTD_HEARTBEAT__EVERY="0.2s", AGENTD_HEARTBEAT__MIN_BYTES="40")
    fresh.use(call("remember", note="The locker code at the pool is zebraquux"))
    until(lambda: any(map(is_distillation, fresh.model.requests)))
    fresh.crash("worker")
    gate.set()
    until(lambda: "zebraquux" in (fresh.workspace / "MEMORY.md").read_text())

    results = fresh.http("GET", "/api/memory/search?q=%22locker%22+OR+(code&limit=2")[1]["results"]
    assert [("zebraquux" in result["text"]) for result in results] == [True, True]
    assert fresh.http("GET", f"/api/memory/context?source={results[0]['source']}")[1]["results"] == results[:1]
    assert fresh.http("GET", "/api/memory/search")[0] == 400
    assert fresh.http("GET", "/api/memory/search?q=locker", headers={})[0] == 401

    fresh.use(call("remember", note="Likes tea"))
    assert memory("distill") == "Distilled 1 note.\n"
    fresh.use(call("remember", note="Likes jam"))
    fresh.model.when(is_distillation, error(401))
    assert "refused ANTHROPIC_API_KEY" in memory("distill")
    fresh.stop()
    assert [version["message"] for version in json.loads(memory("history", "--json"))][:2] == ["Distil 1 note"] * 2
    assert "back at version" in memory("rollback")
    assert "Nothing was removed" in memory("forget", "zebraquux", input="n\n")
    assert len(json.loads(memory("search", "--json", "-zebraquux"))) == 2
    assert "It stays in your own backups" in memory("forget", "zebraquux", input="y\n")
    shown = memory("show")
    assert "Likes jam" in shown and "Likes tea" not in shown and "zebraquux" not in shown
