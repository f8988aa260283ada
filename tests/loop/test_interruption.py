"""New messages, /stop and background jobs."""

import re
import threading

import psutil

from tests.support.harness import is_gone, until
from tests.support.scripted.model import call, calls, say


def held(chat):
    """A command that runs until `release`."""
    return f"echo begun; touch {chat}.begun; until [ -e {chat}.go ]; do sleep 0.05; done; echo finished"


def await_begun(daemon, chat):
    until((daemon.workspace / f"{chat}.begun").exists)


def release(daemon, chat):
    (daemon.workspace / f"{chat}.go").touch()


def processes(daemon, chat):
    def is_ours(process):
        try:
            return chat in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_ours, psutil.Process(daemon.process.pid).children(recursive=True)))


def test_a_new_message_aborts_the_model_call_and_keeps_the_finished_steps(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, call("write", path=chat, content="x"), say("stale", gate=gate))
    daemon.model.script(f"second {chat[::-1]}", "fresh")
    daemon.send(chat, chat)
    until(lambda: len(daemon.model.seen(chat)) == 2)
    assert daemon.ask(chat, f"second {chat[::-1]}") == "fresh"
    until(lambda: daemon.model.seen(chat)[-1].aborted)
    gate.set()
    assert f"Saved {chat}" in daemon.model.seen(f"second {chat[::-1]}")[0].text
    assert daemon.replies(chat) == ["fresh"]


def test_a_burst_gets_one_answer(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, lambda request: say(" ".join(re.findall(r"part\d", request.text)), gate=gate))
    for number in range(6):
        daemon.send(chat, f"{chat} part{number}")
    gate.set()
    daemon.heard(chat, "part5")
    assert daemon.replies(chat) == ["part0 part1 part2 part3 part4 part5"]


def test_a_running_command_carries_on_and_reports_but_no_further_tool_starts(daemon, chat):
    daemon.model.script(chat, calls(call("bash", command=held(chat)), call("write", path=chat, content="x")))
    daemon.model.when(
        lambda request: chat in request.last and "has ended" in request.last, lambda request: request.last
    )
    daemon.send(chat, chat)
    await_begun(daemon, chat)
    assert daemon.ask(chat, "meanwhile") == "ok"
    running, skipped = next(r for r in reversed(daemon.model.requests) if "meanwhile" in r.last).results
    assert "background" in running.text
    assert "Not run" in skipped.text
    release(daemon, chat)
    daemon.heard(chat, "begun\nfinished")
    assert not (daemon.workspace / chat).exists()


def test_a_wake_up_queues_behind_the_turn(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, say("first", gate=gate))
    daemon.send(chat, chat)
    until(lambda: daemon.model.seen(chat))
    with daemon.app.engine.batch() as tx:
        daemon.app.chats.wake(tx, chat, "Something happened.")
    gate.set()
    until(lambda: daemon.replies(chat) == ["first", "ok"])


def test_stop_ends_the_turn_and_its_commands(daemon, chat):
    daemon.model.script(chat, call("bash", command=held(chat), background=True), call("bash", command=held(f"{chat}2")))
    daemon.send(chat, chat)
    for name in (chat, f"{chat}2"):
        await_begun(daemon, name)
    running = processes(daemon, chat)
    assert running
    assert daemon.command(chat, "/stop") == "Stopped."
    until(lambda: all(map(is_gone, running)))
    assert daemon.ask(chat, "hello") == "ok"
    assert daemon.replies(chat) == ["Stopped.", "ok"]
    assert daemon.command(chat, "/STOP") == "Nothing was running."


def test_the_model_can_read_and_stop_a_background_job(daemon, chat):
    id = re.search(r"job (\w+)", daemon.use(call("bash", command=held(chat), background=True), chat).text)[1]
    await_begun(daemon, chat)
    running = processes(daemon, chat)
    assert id in daemon.use(call("job"), chat).text
    assert "begun" in daemon.use(call("job", id=id), chat).text
    daemon.use(call("job", id=id, stop=True), chat)
    until(lambda: all(map(is_gone, running)))
    assert daemon.use(call("job"), chat).text == "No job is running."
    assert set(daemon.replies(chat)) == {"done"}


def test_a_job_lost_in_a_crash_wakes_the_conversation(daemon, chat):
    daemon.model.when(
        lambda request: chat in request.last and "has ended" in request.last, lambda request: request.last
    )
    daemon.use(call("bash", command=held(chat), background=True), chat)
    await_begun(daemon, chat)
    daemon.kill("worker")
    daemon.heard(chat, "A crash interrupted this call, so its outcome is unknown")


def test_new_forgets_the_context_and_commands_need_no_model(daemon, chat):
    daemon.ask(chat, f"before {chat}")
    for command in (
        "/help",
        "/status",
        "/usage",
        "/model",
        "/budget",
        "/nonsense",
        "/model wrong",
        "/budget lots",
        "/new",
    ):
        assert daemon.command(chat, command)
    daemon.model.script(f"after {chat}", "hello")
    daemon.ask(chat, f"after {chat}")
    assert len(daemon.model.seen(f"after {chat}")[0].body["messages"]) == 1
    assert len(daemon.app.engine.runs(kind="turn", conversation=chat)) == 2


def test_a_clean_stop_that_ends_a_background_job_is_not_called_a_crash(daemon, chat):
    daemon.model.when(
        lambda request: chat in request.last and "has ended" in request.last, lambda request: request.last
    )
    daemon.use(call("bash", command=held(chat), background=True), chat)
    await_begun(daemon, chat)
    daemon.child("worker").terminate()
    daemon.heard(chat, "A stop or restart of agentd interrupted this call")
    daemon.heard(chat, "A stop or restart of agentd ended the background job")
    assert not any("A crash" in reply for reply in daemon.replies(chat))
