import errno
import json
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.cli import output
from agentd.cli.app import execute
from agentd.storage.home import Home
from tests.support.scripted.model import call, error, in_turn, say


@pytest.fixture
def no_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / "home"))


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs"])))
def test_printed_text_cannot_steer_the_terminal(text):
    kept = set(output.plain(text)) - {"\n", "\t"}
    assert not {unicodedata.category(character) for character in kept} & {"Cc", "Cs"}


def test_a_table_keeps_each_row_on_one_line_and_json_keeps_everything(capsys):
    rows = [{"name": "[bold]a\nb\x1b[31m", "size": 0, "more": "x" * 500}]
    output.table(rows, columns=["name", "size"])
    assert capsys.readouterr().out == "NAME       SIZE\n[bold]a b  0\n"
    output.table(rows, as_json=True, columns=["name"])
    assert json.loads(capsys.readouterr().out) == rows


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [(["statu"], 2, "status"), (["runs", "show"], 2, "RUN"), (["status"], 1, "not running")],
)
def test_a_failure_is_one_line(no_daemon, capsys, arguments, code, words):
    assert execute(arguments) == code
    [line] = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1, "disk is full"), (KeyboardInterrupt(), 130, "Interrupted")],
)
def test_a_full_disk_and_ctrl_c_are_one_line(monkeypatch, capsys, error, code, words):
    def fail():
        raise error

    monkeypatch.setattr(Home, "find", fail)
    assert execute(["setup"]) == code
    [line] = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize(("argument", "needed"), [("status", set()), ("--help", {"pydantic"})])
def test_quick_commands_load_no_heavy_library(no_daemon, argument, needed):
    code = f"import sys; from agentd.cli.app import execute; execute([{argument!r}]); print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split())
    assert "agentd.cli.commands.status" in loaded
    assert loaded & {"pydantic", "redis", "rich", "prompt_toolkit", "celery", "anthropic"} <= needed


def test_stop_leaves_a_stale_pid_alone(no_daemon, capsys):
    home = Home.find()
    home.create()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        home.lock.touch()
        home.pid.write_text(str(bystander.pid))
        assert execute(["stop"]) == 0
    assert bystander.returncode == 0
    assert "not running" in capsys.readouterr().out


def test_ask_prints_only_the_reply_and_the_run_can_be_inspected(daemon):
    daemon.model.script("cli-inspect", call("bash", command="echo from-the-shell"), say("It ran."))
    asked = daemon.cli("ask", "-c", "cli-inspect", "Try this:", input="piped cli-inspect")
    assert (asked.returncode, asked.stdout, asked.stderr) == (0, "It ran.\n", "")
    [run] = json.loads(daemon.cli("runs", "list", "-c", "cli-inspect", "--kind", "turn", "--json").stdout)
    shown = daemon.cli("runs", "show", run["id"][:-1]).stdout
    assert "completed" in shown
    assert "from-the-shell" in shown


def test_ask_answers_chat_commands_and_status_reports_health(daemon):
    assert "/stop" in json.loads(daemon.cli("ask", "-c", "cli-help", "--json", "/help").stdout)["text"]
    status = daemon.cli("status")
    assert status.returncode == 0
    assert "worker up" in status.stdout


def test_an_argument_that_is_not_utf_8_makes_no_traceback(daemon, monkeypatch, capsys, chat):
    monkeypatch.setenv("AGENTD_HOME", str(daemon.home.root))
    monkeypatch.setattr(sys, "stdin", None)
    assert execute(["ask", "-c", chat, "caf\udce9"]) == 0
    assert daemon.messages(chat)[0]["text"] == "caf\ufffd"
    assert execute(["runs", "show", "\udcff"]) == 1
    assert "utf-8" in capsys.readouterr().err


def test_a_refused_message_is_one_line(daemon):
    asked = daemon.cli("ask", "-c", "cli-large", input="x" * 30_000_000)
    assert asked.returncode == 1
    [line] = asked.stderr.splitlines()
    assert "larger than" in line


def test_a_failed_turn_fails_ask_with_its_reason_and_can_be_retried(daemon, chat):
    daemon.model.script(chat, in_turn(error(400, message="A bad day"), say("Better now.")))
    asked = daemon.cli("ask", "-c", chat, "--json", chat)
    assert asked.returncode == 1
    [line] = asked.stderr.splitlines()
    assert "A bad day" in line
    assert daemon.cli("runs", "retry", json.loads(asked.stdout)["run"]).returncode == 0
    endings = (event["status"] for event in daemon.events(chat) if event["type"] == "done")
    assert [next(endings), next(endings)] == ["failed", "completed"]


def test_a_run_can_be_cancelled(daemon, chat):
    daemon.model.script(chat, call("bash", command="sleep 100"), say("Too late"))
    events = daemon.events(chat, daemon.send(chat, chat)["cursor"])
    run = next(event["run"] for event in events if event["type"] == "tool")
    assert daemon.cli("runs", "cancel", run).stdout == f"Cancelled {run}.\n"
    assert next(event["status"] for event in events if event["type"] == "done") == "cancelled"
