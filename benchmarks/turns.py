"""The overhead of a turn, a tool step, a restart and `agentd status`, against a model that answers at once."""

import argparse
import threading
import time
from itertools import pairwise

from benchmarks import syncs
from benchmarks.measure import report_ms, running_daemon, timed
from tests.support.harness import unique, until
from tests.support.scripted.model import call, say


def tool_steps(daemon, calls):
    marker = unique()
    daemon.model.script(marker, *calls, "done")
    daemon.ask(marker, marker)
    return [later.received - earlier.answered for earlier, later in pairwise(daemon.model.seen(marker))]


def resumption(daemon, victim):
    marker, gate = unique(), threading.Event()
    daemon.model.script(marker, say("resumed", gate=gate))
    daemon.send(marker, marker)
    until(lambda: daemon.model.seen(marker))
    daemon.kill(victim)
    gate.set()
    return timed(lambda: (victim == "tree" and daemon.start(wait=False), daemon.heard(marker, "resumed")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    syncs.add_option(parser)
    with running_daemon(**syncs.environment(parser.parse_args().slow_syncs)) as daemon:
        daemon.ask("warm", "hello")
        time.sleep(3)  # for the housekeeping that follows a start
        report_ms("Turn, HTTP in to reply out", timed(lambda: daemon.ask(unique(), "hello"), 100), at_most=30)
        for number in range(40):
            (daemon.workspace / f"{number}.txt").write_text(f"file {number}\n" * 100)
        reads = [call("read", path=f"{number}.txt") for number in range(40)]
        report_ms("Tool step: read", tool_steps(daemon, reads), at_most=12)
        writes = [call("write", path=f"{number}.txt", content="new") for number in range(40)]
        report_ms("Tool step: write", tool_steps(daemon, writes), at_most=12)
        commands = [call("bash", command=f"echo {number}") for number in range(40)]
        report_ms("Tool step: a sandboxed command", tool_steps(daemon, commands), at_most=12)
        firsts = [tool_steps(daemon, [call("bash", command="echo")])[0] for _ in range(20)]
        report_ms("Tool step: a turn's first command, with no spare sandbox", firsts)
        report_ms("agentd status", timed(lambda: daemon.cli("status"), 10), at_most=300)
        for victim in ("worker", "tree"):
            report_ms(f"SIGKILL of the {victim} to the resumed turn's reply", resumption(daemon, victim), at_most=5000)


if __name__ == "__main__":
    main()
