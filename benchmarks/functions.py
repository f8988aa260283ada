"""Saving, triggering and replaying functions, and what sleeping ones cost.

`python -m benchmarks.functions 10000` puts that many runs to sleep. Each starts a process, so it takes minutes.
"""

import sys
import time

import psutil

from benchmarks.measure import report, report_ms, running_daemon, timed
from tests.support.functions import Bench, source_of
from tests.support.harness import unique, until
from tests.support.scripted.model import call

PRESENT = 200
DAY_OF_SLOTS = 288  # of a function that runs every five minutes


def saves(bench):
    def fill():
        for number in range(PRESENT):
            (bench.folder / f"f{number}.py").write_text(source_of(f"f{number}", "pass", 'cron="0 0 29 2 *"'))
        until(lambda: time.sleep(0.1) or bench.engine.query("HEXISTS", "functions", "f99"), timeout=300)
        until(lambda: bench.engine.query("HLEN", "functions") > PRESENT)

    report_ms(f"Deploying {PRESENT} new files", timed(fill))
    report_ms("Looking them all over, as at a start", timed(bench.functions.deployer.sync, 5))
    report_ms("Listing them", timed(bench.functions.list, 5))

    def in_editor():
        before = bench.store.get("f7")
        (bench.folder / "f7.py").write_text(source_of("f7", f"return {unique()!r}", 'cron="0 7 * * *"'))
        until(lambda: bench.store.get("f7") != before)

    report_ms(f"Save to live with {PRESENT} present: in an editor", timed(in_editor, 15), at_most=300)
    times = []
    for _ in range(15):
        marker = unique()
        source = source_of("f8", f"return {marker!r}", 'cron="0 7 * * *"')
        bench.daemon.model.script(marker, call("write", path="functions/f8.py", content=source), "done")
        bench.daemon.ask(marker, marker)
        asked, told = bench.daemon.model.seen(marker)
        assert "f8 is live" in told.last
        times.append(told.received - asked.answered)
        time.sleep(0.1)
    report_ms(f"Save to live with {PRESENT} present: by the agent", times, at_most=300)


def triggers(bench):
    name = bench.define('return ctx.step("first", time.time)', 'webhook=True, on="ping"')

    def delay(trigger):
        started = time.time()
        trigger()
        time.sleep(0.15)  # polling would take a core from what is measured
        return bench.ended(bench.functions.runs(name, 1)[0].id).result - started

    ways = {"webhook": lambda: bench.daemon.http("POST", f"/hooks/{name}", {}), "event": lambda: bench.emit("ping")}
    for way, trigger in ways.items():
        report_ms(f"Trigger to first step: {way}", [delay(trigger) for _ in range(20)], at_most=100)


def replay(bench):
    body = """
        started = time.perf_counter()
        for number in range(ctx.input):
            ctx.step("count", int, number)
        took = time.perf_counter() - started
        first = ctx.step("took", float, took)
        ctx.sleep(0.01)
        return first, took
    """
    name = bench.define(body)
    for steps in (500, 5000):
        first, replayed = bench.result(name, steps)
        report(f"A step, in a run of {steps:,}", first / steps * 1000, "ms")
        report(f"Replaying all {steps:,}", replayed * 1000, "ms")


def idle_day(bench):
    calls = len(bench.daemon.model.requests)
    names = [bench.define('ctx.state["n"] = ctx.step("look", os.getpid)', 'every="1s"') for _ in range(16)]
    until(lambda: time.sleep(1) or completed(bench, names) >= DAY_OF_SLOTS, timeout=300)
    for name in names:
        bench.functions.pause(name)
    report(f"Model calls in {DAY_OF_SLOTS} scheduled runs", len(bench.daemon.model.requests) - calls, "calls", 0)


def completed(bench, names):
    return sum(len(bench.engine.runs(1000, subject=name, status="completed")) for name in names)


def sleepers(bench, count):
    name, sidecar = bench.define("ctx.sleep(days=30)"), bench.daemon.child("sidecar")

    def put_to_sleep(count):
        for _ in range(count):
            bench.start(name)
        until(lambda: time.sleep(0.2) or not (bench.engine.counts()["queued"] + bench.engine.counts()["running"]), 3600)

    def held():
        everything = psutil.Process(bench.daemon.process.pid).children(recursive=True)
        return len(everything), sidecar.num_threads(), bench.engine.redis.info("memory")["used_memory"]

    put_to_sleep(50)  # the pool starts its threads on first use
    before = held()
    [seconds] = timed(lambda: put_to_sleep(count))
    until(lambda: time.sleep(1) or not any(run.error for run in bench.engine.runs(count, subject=name)), 600)
    put_to_sleep(0)
    assert len(bench.engine.runs(count + 50, subject=name, status="waiting")) == count + 50
    processes, threads, memory = (after - earlier for after, earlier in zip(held(), before, strict=True))
    report("Runs started and put to sleep", count / seconds, "a second")
    report(f"Processes held by {count:,} sleeping runs", processes, "", at_most=0)
    report(f"Threads held by {count:,} sleeping runs", threads, "", at_most=0)
    report("Redis memory for each", memory / count, "bytes")


def main():
    with running_daemon() as daemon:
        bench = Bench(daemon)
        for measure in (saves, triggers, replay, idle_day):
            measure(bench)
        sleepers(bench, int(sys.argv[1]) if sys.argv[1:] else 500)


if __name__ == "__main__":
    main()
