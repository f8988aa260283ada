import io
import sys
import threading
from contextlib import contextmanager

import pexpect
import psutil
from rich.console import Console

from agentd.cli import render
from agentd.cli.client import Client
from tests.support.harness import until
from tests.support.scripted.model import call, say

ALT_ENTER, UP = "\x1b\r", "\x1b[A"
PROMPT = "\x1b[?2004h"  # Each new prompt turns on bracketed paste.


@contextmanager
def chat(daemon, conversation, folder="/"):
    env = {**daemon.env, "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    arguments = ["-m", "agentd", "-c", conversation]
    with pexpect.spawn(sys.executable, arguments, env=env, cwd=folder, encoding="utf-8", timeout=30) as terminal:
        yield terminal
        if not terminal.flag_eof:
            terminal.sendeof()
            terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0


def shown(renderable):
    console = Console(file=io.StringIO(), width=80)
    console.print(renderable)
    return console.file.getvalue()


def test_a_reply_stays_text():
    text = "List<T> and [red]this[/red]\x1b]0;title\x07\n\n<div>\nblock\n</div>"
    screen = shown(render.message({"role": "assistant", "text": text}))
    assert "List<T> and [red]this[/red]" in screen
    assert "<div>" in screen
    assert "\x1b" not in screen


def test_buttons_show_as_the_commands_to_type():
    buttons = [{"label": "Approve", "command": "/approve 7"}]
    assert "Approve: /approve 7" in shown(render.message({"role": "assistant", "text": "May I?", "buttons": buttons}))


def test_the_end_of_a_long_code_block_is_still_code():
    assert "# comment" in shown(render.draft("```\n" + "x = 1\n" * 2000 + "# comment"))


def test_a_chat_shows_tools_and_markdown_keeps_history_and_resumes(daemon, tmp_path):
    daemon.model.script("term-lines", call("bash", command="echo hi"), say("All **bold** now"))
    daemon.model.script("term-elsewhere", say("Unasked news"))
    client = Client(daemon.home)
    with chat(daemon, "term-main", tmp_path) as terminal:
        terminal.expect_exact(f"change {tmp_path}?")
        terminal.sendline("y")
        terminal.expect_exact(PROMPT)
        terminal.send(f"term-lines{ALT_ENTER}second line\r")
        terminal.expect("• bash .*echo hi")
        terminal.expect_exact("All \x1b[1mbold\x1b[0m now")
        client.send("term-main", "term-elsewhere")
        terminal.expect_exact("Unasked news")
    assert "term-lines\nsecond line" in [message["text"] for message in client.messages("term-main", 20)["messages"]]
    with chat(daemon, "term-main", tmp_path) as terminal:
        terminal.expect_exact("Unasked news")
        assert "Let agentd" not in terminal.before
        terminal.expect_exact(PROMPT)
        terminal.send(UP)
        terminal.expect_exact("second line")
        terminal.sendintr()


def test_a_reply_shows_as_it_streams_and_ctrl_c_stops_it(daemon):
    gate = threading.Event()
    daemon.model.script("term-slow", say("Beginning, and then the rest", deltas=2, gate=gate))
    client = Client(daemon.home)
    with chat(daemon, "term-stop") as terminal:
        cursor = client.messages("term-stop", 1)["cursor"]
        terminal.expect_exact(PROMPT)
        terminal.send("term-slow\r")
        terminal.expect_exact("Beginning")
        terminal.sendintr()
        assert (
            next(data for kind, data in client.events("term-stop", cursor) if kind == "done")["status"] == "cancelled"
        )
        gate.set()
        terminal.expect_exact("Stopped")
        terminal.send("/help\r")
        terminal.expect_exact("/allow")


def test_ctrl_d_is_not_lost_while_a_reply_is_being_printed(daemon):
    # It is more than the terminal holds, so the printing goes on until the test reads it.
    with chat(daemon, "term-full") as terminal:
        terminal.expect_exact(PROMPT)
        with daemon.app.engine.batch() as tx:
            daemon.app.chats.say(tx, "term-full", "Start " + "word " * 30_000)
        terminal.expect_exact("Start")


def test_ctrl_d_is_not_lost_while_a_message_is_being_sent(daemon):
    with chat(daemon, "term-sending") as terminal:
        terminal.expect_exact(PROMPT)
        (gateway := daemon.child("gateway")).suspend()
        try:
            terminal.send("/help\r")
            until(lambda: len(psutil.Process(terminal.pid).net_connections()) == 2)  # one is for events
            terminal.sendeof()
        finally:
            gateway.resume()
        terminal.expect(pexpect.EOF)
