"""A real daemon loses all that it has not synced."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentd.safety.history import History
from benchmarks.chaos.power import Disk
from tests.support.harness import AGENTD, Daemon, until
from tests.support.scripted.model import call

KEEP_NOTHING = SimpleNamespace(choice=lambda outcomes: outcomes[0])


@pytest.mark.parametrize("has_syncs", [True, False])
def test_only_the_syncs_keep_an_accepted_message_and_the_intent_of_its_command(tmp_path, has_syncs):
    with closing(Daemon(tmp_path)) as daemon:
        (evidence := tmp_path / "evidence").mkdir()
        disk = Disk(tmp_path, daemon.home, is_slow=False)
        daemon.env |= disk.env | {"AGENTD_FOLDERS": str(evidence)}
        program = [AGENTD] if has_syncs else [sys.executable, "-m", "benchmarks.chaos.without_syncs"]
        daemon.process = subprocess.Popen([*program, "run"], env=daemon.env, cwd=Path(__file__).parents[2])
        until(daemon.healthy)
        if not has_syncs:
            if not (daemon.home.local / "appendonlydir").exists():
                pytest.skip("Before version 7, Redis syncs by itself")
            until((daemon.home.local / "checksums.json").exists)  # which syncs the log, and then not for 30 s
        daemon.model.script("pay", call("bash", command=f"echo paid >> {evidence}/paid; sleep 600"), "done")
        daemon.send("chat", "pay")
        until(lambda: (evidence / "paid").exists() and (evidence / "paid").read_text())

        daemon.kill("tree")
        disk.cut(KEEP_NOTHING)
        daemon.start()

        if has_syncs:
            daemon.heard("chat", "done")
            assert "outcome is unknown" in daemon.model.seen("pay")[-1].last
            assert (evidence / "paid").read_text() == "paid\n"
            assert not list(daemon.home.local.glob("damaged-*"))
        else:
            assert not daemon.app.engine.runs(kind="turn")


def test_an_undo_and_the_history_outlast_a_power_cut(tmp_path):
    with closing(Daemon(tmp_path)) as daemon:
        daemon.home.create()
        (kept := daemon.workspace / "kept.txt").write_text("the owner's")
        disk = Disk(tmp_path, daemon.home, is_slow=False)
        daemon.start(**disk.env)
        for name in ("kept.txt", "made.txt"):
            daemon.use(call("write", path=name, content="the model's"), "chat")
        for _ in range(2):
            daemon.command("chat", "/undo")
        until((daemon.home.root / "history/format").exists)

        daemon.kill("tree")
        disk.cut(KEEP_NOTHING)

        assert kept.read_text() == "the owner's"
        assert not (daemon.workspace / "made.txt").exists()
        assert History(daemon.home).log("functions")
