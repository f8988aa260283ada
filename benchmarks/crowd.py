"""1,000 conversations at once, with one worker and with two.

Each role is a process of its own, on an outside Redis that syncs every write. Each turn reads a file and then answers,
so it calls the model twice. The scripted model and the clients share the machine with agentd.
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from agentd.service import private_redis
from benchmarks.measure import p95, report, report_ms
from tests.support.harness import AGENTD, Daemon, unique, until
from tests.support.scripted.model import call, say

CONVERSATIONS = int(sys.argv[1]) if sys.argv[1:] else 1000
CLIENTS = 50
DELAYS = {"a model that answers at once": 0, "a model that takes a second": 1}


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


@contextmanager
def cluster(workers):
    """A daemon whose roles run apart, and its processes."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        daemon = stack.enter_context(closing(Daemon(folder)))
        options = [word for name, value in private_redis.OPTIONS.items() for word in (f"--{name}", value)]
        processes = [stack.enter_context(running([private_redis.program(), *options], cwd=folder))]
        until((socket := folder / private_redis.OPTIONS["unixsocket"]).exists)
        # The scripted calls are priced like real ones, and would reach the daily cap.
        daemon.env |= {"AGENTD_REDIS_URL": f"unix://{socket}", "AGENTD_BUDGET__DAILY_DOLLARS": "10000"}
        daemon.home.create()
        for role in ("gateway", "sidecar", *["worker"] * workers):
            processes.append(stack.enter_context(running([AGENTD, role], env=daemon.env)))
        until(lambda: daemon.healthy() and daemon.app.engine.query("ZCARD", "alive:worker") == workers)
        yield daemon, processes


def crowd(daemon, count, delay):
    """When each conversation was written to, and when it was answered."""
    marker, names, engine = unique("crowd"), [unique() for _ in range(count)], daemon.app.engine
    (daemon.workspace / "plan.txt").write_text("The plan.\n" * 20)
    daemon.model.script(marker, call("read", path="plan.txt").but(delay=delay), say("done", delay=delay))

    def send(name):
        sent = time.time()
        daemon.send(name, marker)
        return sent

    with ThreadPoolExecutor(CLIENTS) as clients:
        sent = list(clients.map(send, names))
    waiting = [f"group:chat:{name}" for name in names]
    until(lambda: time.sleep(0.25) or not engine.query("EXISTS", *waiting), timeout=600)
    messages = [daemon.app.feed.messages(name) for name in names]
    assert all([message["text"] for message in each] == [marker, "done"] for each in messages)
    return sent, [each[-1]["at"] for each in messages]


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(workers):
    """Turns a second, for each model."""
    rates = {}
    with cluster(workers) as (daemon, processes):
        daemon.model.keep = False
        crowd(daemon, 50, 0)  # imports and threads come on first use
        for model, delay in DELAYS.items():
            ours, theirs = cpu_seconds(processes), time.process_time()
            sent, answered = crowd(daemon, CONVERSATIONS, delay)
            waits = [end - start for start, end in zip(sent, answered, strict=True)]
            rates[model] = CONVERSATIONS / (max(answered) - min(sent))
            report(f"{workers} worker{'s' * (workers > 1)}, {model}", rates[model], "turns/s")
            report_ms("  a message to its reply, p50", waits)
            report("  p95", p95(waits) * 1000, "ms")
            report("  CPU for a turn: agentd and Redis", (cpu_seconds(processes) - ours) / CONVERSATIONS * 1000, "ms")
            report("  the scripted model and the clients", (time.process_time() - theirs) / CONVERSATIONS * 1000, "ms")
        report("  PSS afterwards", sum(each.memory_full_info().pss for each in processes) / 2**20, "MiB")
    return rates


def main():
    one, two = measure(1), measure(2)
    for model in DELAYS:
        report(f"Two workers against one, {model}", two[model] / one[model], "x")


if __name__ == "__main__":
    main()
