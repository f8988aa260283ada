"""20,000 turns and function runs in one daemon: memory, descriptors, threads and Redis must level off.

Beside every hundred of them, Chromium submits a form, and a mail arrives, starts a function and is searched for.
"""

import argparse
import itertools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.chaos.mind import Mind
from benchmarks.chaos.shop import Shop, chromiums
from benchmarks.mail import ME, add_account
from tests.support.functions import source_of
from tests.support.harness import Daemon, until
from tests.support.mail_servers import MailServers, letter
from tests.support.scripted.model import call
from tests.support.scripted.telegram import ScriptedTelegram

ERRAND_EVERY = 100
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


class MailMind(Mind):
    def _call(self, kind, number):
        return call("mail_search", query=f"began-{number}") if kind == "mail" else super()._call(kind, number)


class Load:
    def __init__(self, daemon, telegram, shop, servers):
        self.daemon, self.telegram, self.shop, self.servers = daemon, telegram, shop, servers
        self.errands = itertools.count(10**9)  # apart from the numbers of the turns
        self.numbers = itertools.count(1)

    def run(self, count):
        jobs = iter(list(itertools.islice(self.numbers, count)))
        with ThreadPoolExecutor(LANES + 1) as pool:
            errands = pool.submit(self._run_errands, max(count // ERRAND_EVERY, 1))
            list(pool.map(lambda lane: [self._do(lane, number) for number in jobs], range(1, LANES + 1)))
            errands.result()

    def _run_errands(self, count):
        daemon = self.daemon
        for _ in range(count):
            self._order(next(self.errands))
            self._mail(next(self.errands))
        daemon.command("shopper", "/stop")  # so that each sample is taken with the browser closed
        until(lambda: not chromiums(daemon.process), what="Chromium's end")

    def _order(self, number):
        self.daemon.ask("shopper", f"{self.shop.offer(number)} ask-order-{number}")
        until(lambda: str(number) in self.shop.payments(), what="the payment")

    def _mail(self, number):
        self.servers.deliver(ME, letter(subject := f"began-{number}"))
        until(lambda: any(run.result == subject for run in self.daemon.app.engine.runs(1, subject="inbox")))
        self.daemon.ask("reader", f"ask-mail-{number}")
        assert "ada@example.org" in self.daemon.model.default.results[str(number)].text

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


def soak(load, total, parts):
    daemon, telegram = load.daemon, load.telegram
    samples, processes, started = [], set(), time.monotonic()
    print(*(f"{name:>13}" for name in ("done", "seconds", *ALLOWED)), "MB of supervisor, gateway, worker, sidecar")
    for number in range(1, parts + 1):
        load.run(total // parts)
        figures, pids, each = measure(daemon)
        samples.append(figures)
        processes.add(tuple(pids))
        row = (number * total // parts, time.monotonic() - started, *figures.values())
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
    parser.add_argument("--total", type=int, default=20_000, help="its length; Redis levels off after about 5,000")
    parser.add_argument("--samples", type=int, default=20, help="at least 4")
    options = parser.parse_args()
    if not 4 <= options.samples <= options.total:
        parser.error("--samples must be from 4 to --total")
    with ExitStack() as stack:
        folder, servers = stack.enter_context(TemporaryDirectory()), stack.enter_context(MailServers())
        telegram, shop = stack.enter_context(ScriptedTelegram(limits=False)), stack.enter_context(Shop(folder))
        daemon = stack.enter_context(closing(Daemon(folder)))
        daemon.model.default, daemon.model.keep = MailMind(daemon.workspace, shop.url), False
        daemon.home.create()
        add_account(daemon, servers)
        functions = daemon.workspace / "functions"
        (functions / "count.py").write_text(source_of("count", FUNCTION, "webhook=True"))
        (functions / "inbox.py").write_text(source_of("inbox", 'return ctx.input["subject"]', 'on="mail.received"'))
        settings = {
            "AGENTD_ALLOW_PRIVATE": shop.host,
            "AGENTD_TELEGRAM__OWNERS": ",".join(str(lane + 1) for lane in range(TELEGRAM_LANES)),
            "AGENTD_BUDGET__DAILY_DOLLARS": "1000000",
            # So that each conversation is compacted, and its notes are distilled, many times within the run.
            "AGENTD_CONTEXT_WINDOW": "12000",
            "AGENTD_HEARTBEAT__EVERY": "20s",
        }
        daemon.start(**telegram.env, **settings)
        until(lambda: daemon.http("POST", "/hooks/count", 0)[0] == 202)
        until(lambda: daemon.app.functions.get("inbox"))
        samples = soak(Load(daemon, telegram, shop, servers), options.total, options.samples)
    sys.exit(not all(list(verdicts(samples))))


if __name__ == "__main__":
    main()
