"""What the benchmarks share."""

import statistics
import tempfile
import time
from contextlib import closing, contextmanager

import psutil

from tests.support.harness import Daemon

# Runs a command in a network namespace that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@contextmanager
def running_daemon(**env):
    """A daemon on default settings, in a home that is thrown away."""
    with tempfile.TemporaryDirectory() as folder, closing(Daemon(folder)) as daemon:
        yield daemon.start(**env)


def timed(work, repeats=1):
    """The seconds that each repeat took."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return times


def processes(daemon):
    supervisor = psutil.Process(daemon.process.pid)
    return [supervisor, *supervisor.children(recursive=True)]


def cpu_seconds(daemon):
    return sum(sum(process.cpu_times()[:2]) for process in processes(daemon))


def p95(times):
    return statistics.quantiles(times, n=20)[-1]


def report(name, figure, unit, at_most=None, at_least=None):
    verdict = ""
    if at_most is not None:
        verdict = f"target at most {at_most:g}: {'met' if figure <= at_most else 'MISSED'}"
    if at_least is not None:
        verdict = f"target at least {at_least:g}: {'met' if figure >= at_least else 'MISSED'}"
    shown = f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
    print(f"{name:<62}{shown:>9} {unit:<7}{verdict}", flush=True)


def report_ms(name, times, at_most=None):
    """The median."""
    report(name, statistics.median(times) * 1000, "ms", at_most)
