"""A daemon whose home is on a small file system of its own."""

import subprocess
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from agentd.safety.sandbox import fault
from agentd.storage.home import Home
from tests.support.harness import AGENTD, Daemon, until
from tests.support.scripted.model import say


@pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
def test_a_full_disk_is_named_loses_nothing_and_passes_by_itself(tmp_path):
    (small := tmp_path / "small").mkdir()
    bwrap = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--size", "8000000", "--tmpfs", small]
    with closing(Daemon(small)) as daemon:
        # Through a pipe, since the log file is on the full disk too.
        daemon.process = subprocess.Popen([*bwrap, AGENTD, "run"], env=daemon.env, stderr=subprocess.PIPE, text=True)
        logged = []
        (reader := threading.Thread(target=logged.extend, args=[daemon.process.stderr])).start()
        (supervisor,) = until(psutil.Process(daemon.process.pid).children)
        inside = Path(f"/proc/{supervisor.pid}/root{small}")
        daemon.home = Home(inside / "home")
        until(daemon.healthy)
        gate = threading.Event()
        daemon.model.script("slow", say("a long answer " * 1000, gate=gate))
        daemon.send("accepted", "slow")
        until(lambda: daemon.model.seen("slow"))

        with suppress(OSError):
            (inside / "filler").write_bytes(bytes(8_000_000))
        assert not daemon.healthy()
        gate.set()
        status, answer = daemon.http("POST", "/api/conversations/refused/messages", {"text": "x" * 10_000})
        assert (status, answer["error"][:16]) == (503, "The disk is full")
        until(lambda: "The disk is full" in "".join(logged))

        (inside / "filler").unlink()
        daemon.heard("accepted", "a long answer")
        assert daemon.ask("later", "hello") == "ok"
        assert (len(daemon.replies("accepted")), daemon.messages("refused")) == (1, [])
        until(daemon.healthy)
        supervisor.terminate()
        reader.join()
    assert "Traceback" not in "".join(logged)


SCRUB_ON_A_FULL_DISK = """
import contextlib, pathlib, sys
from agentd.memory.store import MemoryStore
from agentd.storage.config import Settings
from agentd.storage.erasure import Erasure
from agentd.storage.home import Home

home = Home(pathlib.Path(sys.argv[1]))
home.workspace.mkdir()
index = MemoryStore(home, Settings()).index
index.update()
with contextlib.suppress(OSError):
    (home.root / "filler").write_bytes(bytes(8_000_000))
index.scrub(Erasure("zebraquux"))
"""


@pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
def test_the_search_index_names_a_full_disk_so_that_an_erasure_waits_for_room(tmp_path):
    bwrap = ["bwrap", "--dev-bind", "/", "/", "--size", "8000000", "--tmpfs", tmp_path]
    ended = subprocess.run(
        [*bwrap, sys.executable, "-c", SCRUB_ON_A_FULL_DISK, tmp_path], capture_output=True, text=True
    )
    assert ended.stderr.splitlines()[-1].startswith("agentd.errors.DiskFull")
