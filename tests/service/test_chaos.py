"""The chaos harness, briefly. It runs as a program, since it adopts orphans and enters a mount namespace."""

import subprocess
import sys
from pathlib import Path

FAULTS = ["kill gateway", "kill worker", "kill sidecar", "kill redis", "pause worker", "fill disk"]
FAULTS += ["fail model", "break model stream", "cut telegram", "fail slack", "cut discord", "power cut"]


def chaos(faults, *options):
    command = [sys.executable, "-m", "benchmarks.chaos", "--faults", str(len(faults)), "--patience", "40", *options]
    command += [f"--only={fault}" for fault in faults]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def test_mixed_work_under_faults_breaks_no_promise():
    ended = chaos(FAULTS)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert f"{len(FAULTS)} faults, 0 violations" in ended.stdout


def test_without_intent_records_the_harness_sees_effects_happen_twice():
    ended = chaos(["kill worker", "kill sidecar"], "--without-intents")
    assert ended.returncode == 1, ended.stdout + ended.stderr
    assert "The command" in ended.stdout
    assert "The effect linger" in ended.stdout
