"""Sub-agents."""

import threading
from contextlib import closing
from itertools import count

import pytest

from agentd.loop.intake import Incoming, receive
from agentd.service.build import build
from agentd.storage.config import Settings
from agentd.storage.home import Home
from tests.support.harness import Daemon, unique, until
from tests.support.rig import Crash, Rig
from tests.support.scripted.model import ScriptedModel, call, calls, error, say
from tests.support.trusting import expose


def child(model, *steps):
    """A task, and what its sub-agent will do."""
    model.script(task := unique("task"), *steps)
    return task


def echo(request):
    return f"got {request.last}"


def subagents(daemon, chat):
    return daemon.app.engine.runs(kind="subagent", conversation=chat)


def test_a_sub_agent_starts_afresh_cannot_delegate_and_is_paid_for_by_the_chat(daemon, chat):
    task = child(daemon.model, call("delegate", task="deeper"), say("forty-two"))
    daemon.ask(chat, "a private aside")
    assert daemon.use(call("delegate", task=task), chat).text == "forty-two"
    first, second = daemon.model.seen(task)
    assert "a private aside" not in first.text
    assert "You are a sub-agent" in first.system
    assert "read" in first.tools
    assert not {"delegate", "schedule", "end_silently"} & set(first.tools)
    assert "no tool named delegate" in second.results[0].text
    assert daemon.app.models.spending.by("conversation")[chat].calls == 5


def test_several_calls_run_side_by_side_and_keep_their_order(daemon, chat):
    gate = threading.Event()
    tasks = [child(daemon.model, say(f"result {number}", gate=gate)) for number in range(3)]
    daemon.model.script(chat, calls(*(call("delegate", task=task) for task in tasks)), "all in")
    daemon.send(chat, chat)
    until(lambda: all(map(daemon.model.seen, tasks)))
    gate.set()
    daemon.heard(chat, "all in")
    assert [result.text for result in daemon.model.seen(chat)[-1].results] == ["result 0", "result 1", "result 2"]


@pytest.mark.parametrize("background", [True, False], ids=["background", "superseded"])
def test_a_child_survives_a_new_message_and_reports_later(daemon, chat, background):
    gate, result = threading.Event(), unique("result")
    task = child(daemon.model, say(result, gate=gate))
    daemon.model.script(chat, call("delegate", task=task, background=background), "started")
    daemon.model.script(result, "the child is done")
    daemon.send(chat, chat)
    until(lambda: daemon.model.seen(task) and (daemon.replies(chat) or not background))
    daemon.model.script(other := unique(), "meanwhile")
    assert daemon.ask(chat, other) == "meanwhile"
    gate.set()
    daemon.heard(chat, "the child is done")
    assert daemon.replies(chat) == ["started"] * background + ["meanwhile", "the child is done"]


@pytest.mark.parametrize("background", [True, False])
def test_stop_ends_a_child(daemon, chat, background):
    gate = threading.Event()
    task = child(daemon.model, say("never", gate=gate))
    daemon.model.script(chat, call("delegate", task=task, background=background), "started")
    daemon.send(chat, chat)
    until(lambda: daemon.model.seen(task))
    assert daemon.command(chat, "/stop") == "Stopped."
    gate.set()
    assert [run.status for run in subagents(daemon, chat)] == ["cancelled"]
    assert not daemon.app.engine.members(f"chat:{chat}")


def test_a_failure_and_a_timeout_are_each_reported_once_even_to_a_busy_parent(daemon, chat):
    never, busy, reason, timed_out = threading.Event(), threading.Event(), unique("reason"), "timed out after 0.75 s"
    failing = call("delegate", task=child(daemon.model, error(400, message=reason)), background=True)
    hanging = call("delegate", task=child(daemon.model, say("x", gate=never)), background=True, timeout=0.75)
    daemon.model.script(chat, calls(failing, hanging), say("started", gate=busy))
    for marker in (reason, timed_out):
        daemon.model.script(marker, echo)
    daemon.send(chat, chat)
    until(lambda: len(daemon.app.engine.runs(kind="report", conversation=chat, status="completed")) == 2)
    busy.set()
    never.set()
    told = daemon.heard(chat, "got ")["text"]
    assert told.count(reason) == told.count(timed_out) == 1
    assert sorted(run.status for run in subagents(daemon, chat)) == ["cancelled", "failed"]


@pytest.mark.parametrize(("arguments", "told"), [({"task": " "}, "empty"), ({"task": "x", "timeout": -1}, "timeout")])
def test_bad_arguments_are_told_why(daemon, arguments, told):
    result = daemon.use(call("delegate", **arguments))
    assert result.is_error
    assert told in result.text


def test_exposure_passes_up_and_down(daemon, chat):
    reader = child(daemon.model, expose(daemon), "read it")
    for task in (reader, child(daemon.model, "fine")):
        daemon.use(call("delegate", task=task), chat)
        assert daemon.app.transcripts.load(chat).exposed
    assert [run.input["scope"]["exposed"] for run in subagents(daemon, chat)] == [True, False]


@pytest.mark.parametrize("background", [False, True])
def test_a_crash_after_any_write_gives_one_result(redis, tmp_path, monkeypatch, background):
    with ScriptedModel(key=unique("key")) as model:
        monkeypatch.setenv("ANTHROPIC_API_KEY", model.key)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
        home = Home(tmp_path)
        home.create()
        url = f"unix://{redis.connection_pool.connection_kwargs['path']}"
        app = build(home, Settings(redis_url=url, model="anthropic:claude-sonnet-5-6"))
        rig, write = Rig(redis, app), app.engine.call
        for point in count():
            chat, task, writes = unique("chat"), child(model, "the-result"), count()
            model.script(chat, call("delegate", task=task, background=background), "done")
            receive(app, Incoming(chat, chat))

            def crashing(*arguments, point=point, writes=writes):
                reply = write(*arguments)
                if arguments[0] not in ("tick", "release") and next(writes) == point:
                    raise Crash
                return reply

            with monkeypatch.context() as patch:
                patch.setattr(app.engine, "call", crashing)
                rig.settle()
            told = [entry.text for entry in app.transcripts.load(chat).entries if entry.role != "reply"]
            assert told.count("the-result") == 1
            assert len(app.engine.runs(kind="subagent", conversation=chat)) == 1
            assert not app.engine.members(f"chat:{chat}")
            if next(writes) <= point:
                break
        assert point > 15
        assert not model.refused


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    with closing(Daemon(tmp_path_factory.mktemp("narrow"))) as daemon:
        yield daemon.start(AGENTD_RUNS__THREADS="8")


def wait_on_children(daemon, parents):
    """Have this many parents wait at one time, then let their children answer."""
    start, finish, chats = threading.Event(), threading.Event(), [unique("chat") for _ in range(parents)]
    for chat in chats:
        task = child(daemon.model, say(f"for {chat[5:]}", gate=finish))
        daemon.model.script(chat, call("delegate", task=task).but(gate=start), echo)
        daemon.send(chat, chat)
    start.set()
    until(lambda: len(daemon.app.engine.runs(parents, kind="turn", status="waiting")) == parents)
    finish.set()
    for chat in chats:
        daemon.heard(chat, "got")
        assert daemon.replies(chat) == [f"got for {chat[5:]}"]


def test_waiting_parents_hold_no_thread(narrow):
    wait_on_children(narrow, 24)


def test_a_kill_while_parent_or_child_thinks_gives_one_result(narrow):
    model, gate, cases = narrow.model, threading.Event(), []
    for background in (False, True):
        for held in range(4):
            chat, task, result = unique("chat"), unique("task"), unique("result")
            steps = [call("delegate", task=task, background=background), call("find", pattern="*"), say(result)]
            steps.append(say("reported"))
            steps[held] = steps[held].but(gate=gate)
            model.script(chat, steps[0], "started" if background else steps[3])
            model.script(task, *steps[1:3])
            model.script(result, steps[3])
            cases.append((chat, [(chat, 1), (task, 1), (task, 2), (result, 1) if background else (chat, 2)][held]))
            narrow.send(chat, chat)
    until(lambda: all(len(model.seen(marker)) >= requests for _, (marker, requests) in cases))
    narrow.crash("tree")
    gate.set()
    for chat, _ in cases:
        narrow.heard(chat, "reported")
        assert narrow.replies(chat).count("reported") == len(subagents(narrow, chat)) == 1
    assert not model.refused


@pytest.mark.parametrize("last", ["Noted.", ""])
def test_an_answer_written_before_a_last_note_is_kept(world, last):
    w = world()
    look = w.file("atlas", "Canberra").but(text="Let me look.")
    task = child(w.model, look, call("remember", note="Likes maps").but(text="It is Canberra."), say(last))
    w.model.script("capital", call("delegate", task=task), echo)
    w.ask("capital")
    assert w.last.results[-1].text == f"It is Canberra.\n\n{last}".strip()
