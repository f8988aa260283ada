"""20,000 turns and function runs in one daemon: memory, descriptors, threads and Redis must level off."""

import argparse
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.chaos.mind import Mind
from tests.support.functions import source_of
from tests.support.harness import Daemon, until
from tests.support.scripted.telegram import ScriptedTelegram

SAMPLES = 20
# A round of ten: what each message asks for, and two runs of a function.
ROUND = ("plain", "plain", "function", "plain", "file", "plain", "plain", "function", "plain", "rare")
RARE = ("command", "note", "reminder", "plain")
LANES, TELEGRAM_LANES = 8, 2
FUNCTION = """
ctx.state["last"] = ctx.step("double", lambda: ctx.input * 2)
ctx.emit("counted", ctx.input)
"""
# How far the highest value of the last quarter may stand above that of the quarter before.
ALLOWED = {"memory (MB)": 0.03, "Redis (MB)": 0.05, "lasting keys": 0.03, "descriptors": 0.05, "threads": 0.05}


class Load:
    def __init__(self, daemon, telegram):
        self.daemon, self.telegram = daemon, telegram
        self.numbers = itertools.count(1)

    def run(self, count):
        jobs = iter(list(itertools.islice(self.numbers, count)))
        with ThreadPoolExecutor(LANES) as pool:
            list(pool.map(lambda lane: [self._do(lane, number) for number in jobs], range(1, LANES + 1)))

    def _do(self, lane, number):
        kind = ROUND[number % len(ROUND)]
        text = f"ask-{RARE[number // len(ROUND) % len(RARE)] if kind == 'rare' else kind}-{number}"
        if kind == "function":
            id = self.daemon.http("POST", "/hooks/count", number)[1]["run"]
            while not (run := self.daemon.app.engine.get(id)).finished:
                time.sleep(0.03)
            assert run.status == "completed", run.error
        elif lane <= TELEGRAM_LANES:
            self.telegram.write(lane, text)
            self.telegram.heard(lane, f"answered-{number}")
        else:
            assert f"answered-{number}" in self.daemon.ask(f"chat{lane}", text)


def measure(daemon):
    """At rest. Memory is that of the Python processes, and Redis is what its server has allocated."""
    engine = daemon.app.engine
    until(lambda: not any(engine.counts()[status] for status in ("queued", "running")))
    python = [psutil.Process(daemon.process.pid), *map(daemon.child, ("gateway", "worker", "sidecar"))]
    everyone = [*python, daemon.child("redis")]
    keys = engine.query("INFO", "keyspace")["db0"]
    figures = {
        "memory (MB)": sum(heap_bytes(process) for process in python) / 1e6,
        "Redis (MB)": engine.query("INFO", "memory")["used_memory"] / 1e6,
        # Those that expire are mostly of the last minute, so their number follows the speed of the machine.
        "lasting keys": keys["keys"] - keys["expires"],
        "descriptors": sum(process.num_fds() for process in everyone),
        "threads": sum(process.num_threads() for process in everyone),
    }
    return figures, [process.pid for process in everyone], [round(heap_bytes(p) / 1e6, 1) for p in python]


def heap_bytes(process):
    """PSS without mapped files, whose share moves with what else runs on the machine."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss_Anon:"))


def soak(daemon, telegram, total):
    load, samples, processes, started = Load(daemon, telegram), [], set(), time.monotonic()
    print(*(f"{name:>13}" for name in ("done", "seconds", *ALLOWED)), "MB of supervisor, gateway, worker, sidecar")
    for number in range(1, SAMPLES + 1):
        load.run(total // SAMPLES)
        figures, pids, each = measure(daemon)
        samples.append(figures)
        processes.add(tuple(pids))
        row = (number * total // SAMPLES, time.monotonic() - started, *figures.values())
        print(*(f"{value:>13,.1f}".replace(".0", "  ") for value in row), each, flush=True)
        for record in (telegram.sent, telegram.calls, daemon.model.requests):
            record.clear()
    assert len(processes) == 1, "A process was restarted, which would hide its growth."
    assert not daemon.model.refused
    return samples


def verdicts(samples):
    quarter = len(samples) // 4
    for name, allowed in ALLOWED.items():
        values = [sample[name] for sample in samples]
        before, last = max(values[-2 * quarter : -quarter]), max(values[-quarter:])
        is_level = last <= before * (1 + allowed)
        print(f"{name}: {before:,.1f} then {last:,.1f}, at most {allowed:.0%} more: {'level' if is_level else 'GROWS'}")
        yield is_level


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--total", type=int, default=20_000)
    total = parser.parse_args().total
    with TemporaryDirectory() as folder, ScriptedTelegram(limits=False) as telegram, closing(Daemon(folder)) as daemon:
        daemon.model.default, daemon.model.keep = Mind(daemon.workspace), False
        daemon.home.create()
        (daemon.workspace / "functions/count.py").write_text(source_of("count", FUNCTION, "webhook=True"))
        settings = {
            "AGENTD_TELEGRAM__OWNERS": ",".join(str(lane + 1) for lane in range(TELEGRAM_LANES)),
            "AGENTD_BUDGET__DAILY_DOLLARS": "1000000",
            # So that each conversation is compacted, and its notes are distilled, many times within the run.
            "AGENTD_CONTEXT_WINDOW": "12000",
            "AGENTD_HEARTBEAT__EVERY": "20s",
        }
        daemon.start(**telegram.env, **settings)
        until(lambda: daemon.http("POST", "/hooks/count", 0)[0] == 202)
        samples = soak(daemon, telegram, total)
    sys.exit(not all(list(verdicts(samples))))


if __name__ == "__main__":
    main()
