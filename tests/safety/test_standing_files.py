"""An editor replaces a standing file while a command runs, which makes the kernel lift the file's read-only mount."""

import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from agentd.safety.access import Access
from agentd.safety.boundary import Boundary
from agentd.safety.sandbox import fault
from agentd.safety.sandbox.process import Process
from tests.support.functions import Bench
from tests.support.harness import until
from tests.support.inline import Inline

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
SAVES = {
    "renamed over": "echo {0} > draft; mv draft SOUL.md",
    "moved away and written anew": "mv SOUL.md SOUL.md~; echo {0} > SOUL.md; rm SOUL.md~",
    "sed": "sed -i s/.*/{0}/ SOUL.md",
    "vim": "vim -esu NONE -i NONE -c 'set nocp backupskip= writebackup undofile' -c 's/.*/{0}/' -c wq SOUL.md",
}
# What the owner does before and after the command's turn, and what the command does.
DRAFT, RENAME = "echo mine > draft", "mv draft SOUL.md"
MEDDLING = {
    "adds to the draft": (DRAFT, "echo planted >> draft", RENAME),
    "writes while the editor does": ("exec 3>> draft", "echo planted >> draft", f"exec 3>&-; {RENAME}"),
    "replaces the draft": (DRAFT, "rm draft; echo planted > draft", RENAME),
    "renames over the draft": (DRAFT, "echo planted > x; mv x draft", RENAME),
    "links the draft": (DRAFT, "ln draft x; echo planted >> x; rm x", RENAME),
    "links the draft elsewhere": (DRAFT, "ln draft sub/x; echo planted >> sub/x; rm sub/x", RENAME),
    "removes the link's folder": (DRAFT, "ln draft sub/x; echo planted >> sub/x; rm -r sub", RENAME),
    "keeps a link for later": (DRAFT, "ln draft x", RENAME),
    "fills a deleted file's place": ("rm SOUL.md", "echo planted > SOUL.md", ":"),
    "fills a moved file's place": ("mv SOUL.md kept.md", "echo planted > x; mv x SOUL.md", ":"),
}


@contextmanager
def running(agent, script):
    (agent.home.workspace / "SOUL.md").write_text("old\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with agent.app.sandbox.start(["bash", "-c", f"echo; {script}"], Access(chat="main"), **pipes) as process:
        process.stdout.readline()
        yield process


def is_mounted(process, file):
    inside = psutil.Process(process.pid).children()[0].pid
    return f" {file} ro," in Path(f"/proc/{inside}/mountinfo").read_text()


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_the_owner_s_saves_stand_and_the_command_goes_on_but_cannot_write(world, save):
    if save.startswith("vim") and not shutil.which("vim"):
        pytest.skip("vim is not installed")
    agent = world()
    file = agent.home.workspace / "SOUL.md"
    with running(agent, "read; echo planted >> SOUL.md || echo refused") as process:
        for text in ("first", "second"):
            subprocess.run(save.format(text), shell=True, cwd=file.parent, check=True)
            until(lambda: is_mounted(process, file))
            with agent.app.sandbox.standing._lock:  # until the check has ended
                pass
        assert process.communicate(b"\n")[0] == b"refused\n"
    assert file.read_text() == "second\n" and agent.send("/accept") == "No changes are set aside."


@pytest.mark.parametrize(
    "script",
    [
        "until echo planted >> SOUL.md; do sleep 0.001; done",
        "until echo planted >> SOUL.md; do sleep 0.001; done; read",
        "until exec 3>> SOUL.md; do sleep 0.001; done; echo planted >&3; read",
    ],
)
def test_what_a_command_writes_before_the_mount_is_back_is_set_aside(world, script):
    agent = world()
    file = agent.home.workspace / "SOUL.md"
    with running(agent, script) as process:
        with agent.app.sandbox.standing._lock:  # so that the command wins the race
            subprocess.run(SAVES["renamed over"].format("mine"), shell=True, cwd=file.parent, check=True)
            until(lambda: "planted" in file.read_text())
        process.wait()
    assert file.read_text() == "old\n" and "/accept" in process.stop_reason
    assert any("SOUL.md was replaced" in text for text in agent.said())
    listing = agent.send("/accept")
    assert "+mine\n+planted" in listing
    agent.send(re.search(r"/accept \w+", listing)[0])
    assert file.read_text() == "mine\nplanted\n"


def test_the_mount_comes_back_for_a_command_whose_processes_come_and_go(world):
    agent = world()
    file = agent.home.workspace / "SOUL.md"
    with running(agent, "while :; do sleep 0.002; done") as process:
        for text in ("first", "second", "third"):
            subprocess.run(SAVES["sed"].format(text), shell=True, cwd=file.parent, check=True)
            until(lambda: is_mounted(process, file))
            with agent.app.sandbox.standing._lock:  # until the check has ended
                assert not process.stop_reason


def meddle(agent, before, script, after):
    """The command always wins the race."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": agent.home.workspace}
    save = f"{before}; echo; read _; {after}"
    with running(agent, f"read; {script}; echo; read") as process:
        with agent.app.sandbox.standing._lock, subprocess.Popen(save, shell=True, **pipes) as editor:
            editor.stdout.readline()
            os.write(process.stdin.fileno(), b"\n")
            process.stdout.readline()
        until(lambda: process.stop_reason)
    return process.stop_reason


@pytest.mark.parametrize("steps", MEDDLING.values(), ids=MEDDLING)
def test_a_save_that_a_command_had_a_hand_in_is_set_aside(world, steps):
    agent = world()
    if "sub" in steps[1]:
        (agent.home.workspace / "sub").mkdir()
    assert "/accept" in meddle(agent, *steps)
    file = agent.home.workspace / "SOUL.md"
    assert file.read_text() == "old\n" and file.stat().st_nlink == 1
    assert ("+planted" if "planted" in steps[1] else "+mine") in agent.send("/accept")


def test_a_command_that_keeps_writing_cannot_write_over_the_text_that_is_put_back(world, monkeypatch):
    agent, kill = world(), Process.kill
    monkeypatch.setattr(Process, "kill", lambda self: threading.Timer(0.3, kill, [self]).start())  # a busy machine
    meddle(agent, DRAFT, "exec 3>> draft; { while echo x >&3; do sleep 0.01; done & }", RENAME)
    assert (agent.home.workspace / "SOUL.md").read_text() == "old\n"


def test_a_folder_that_a_command_puts_in_the_place_of_a_deleted_one_is_moved_aside(world):
    agent = world()
    reason = meddle(agent, "rm -r skills", "mkdir skills; echo planted > skills/a.md", ":")
    (planted,) = agent.home.workspace.glob("*/a.md")
    assert planted.parent.name != "skills" and planted.parent.name in reason


def test_the_owner_can_delete_a_file_and_write_it_anew_beside_a_server(world):
    agent = world()
    file = agent.home.workspace / "SOUL.md"
    with running(agent, "read; echo planted > SOUL.md || echo refused") as process:
        file.unlink()
        until(lambda: is_mounted(process, file))
        with agent.app.sandbox.standing._lock:  # until the check has ended
            Boundary.around(agent.home).write(file, b"mine")
        assert process.communicate(b"\n")[0] == b"refused\n"
    assert file.read_text() == "mine" and not process.stop_reason


def test_a_function_that_two_saves_stopped_goes_on(world):
    agent = world()
    bench, began = Bench(Inline(agent)), agent.home.workspace / "began"
    body = "if not os.path.exists('began'):\n    open('began', 'w').close()\n    time.sleep(60)\nreturn 'resumed'"
    name = bench.define(body, above="import os, time")

    def save_twice():
        until(began.exists)
        with agent.app.sandbox.standing._lock:
            for save in list(SAVES.values())[:2]:
                subprocess.run(save.format("mine"), shell=True, cwd=began.parent, check=True)

    threading.Thread(target=save_twice).start()
    assert bench.result(name) == "resumed"
