"""An editor replaces a standing file while a command runs, which makes the kernel lift the file's read-only mount."""

import re
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from agentd.safety.access import Access
from agentd.safety.sandbox import fault
from tests.support.functions import Bench
from tests.support.harness import until
from tests.support.inline import Inline

pytestmark = pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
SAVES = {
    "renamed over": "echo {0} > draft; mv draft SOUL.md",
    "moved away and written anew": "mv SOUL.md SOUL.md~; echo {0} > SOUL.md; rm SOUL.md~",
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


def test_a_function_that_two_saves_stopped_goes_on(world):
    agent = world()
    bench, began = Bench(Inline(agent)), agent.home.workspace / "began"
    body = "if not os.path.exists('began'):\n    open('began', 'w').close()\n    time.sleep(60)\nreturn 'resumed'"
    name = bench.define(body, above="import os, time")

    def save_twice():
        until(began.exists)
        with agent.app.sandbox.standing._lock:
            for save in SAVES.values():
                subprocess.run(save.format("mine"), shell=True, cwd=began.parent, check=True)

    threading.Thread(target=save_twice).start()
    assert bench.result(name) == "resumed"
