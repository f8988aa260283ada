"""Prints one table: the median time of each use on a new home and on a heavy one, and their ratio.

The two daemons take turns, so that whatever else the machine does weighs on both.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import typer

from agentd.cli.app import _build
from agentd.storage.config import Settings
from agentd.web.server import PRIVATE, PUBLIC
from benchmarks.measure import cpu_seconds, processes
from benchmarks.width import console, homes, outside, uses
from benchmarks.width.trial import Trial
from tests.support.calendars import Radicale
from tests.support.harness import Daemon, unique
from tests.support.mail_servers import MailServers
from tests.support.scripted.model import call
from tests.support.scripted.site import Site

MAX_RESTARTS = 3
IDLE_SECONDS = 20


def commands_of(command, name="agentd"):
    if not hasattr(command, "commands"):
        return [name]
    return [each for word, inner in command.commands.items() for each in commands_of(inner, f"{name} {word}")]


def names_of(routes):
    for route in routes:
        path = re.sub(r":\w+}", "}", route.path)
        yield from (f"{method} {path}" for method in route.methods or ["GET"] if method != "HEAD")


def everything(app):
    """The name of each command, chat command, route and tool that the product has."""
    return {
        *commands_of(typer.main.get_command(_build(""))),
        *(f"/{name}" for name in app.features.commands),
        *(name for module in (*PUBLIC, *PRIVATE) for name in names_of(module.routes(app))),
        *(f"console {name}" for name in names_of(console.routes(app))),
        *(f"tool {name}" for name in app.features.tools.tools),
    }


def prepare(stack, size):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    mail, radicale = stack.enter_context(MailServers()), stack.enter_context(Radicale(Path(folder)).running())
    daemon, site = stack.enter_context(closing(Daemon(folder))), stack.enter_context(Site(folder))
    daemon.env |= {"AGENTD_ALLOW_PRIVATE": site.host, "AGENTD_SEARCH__SEARXNG_URL": site.url}
    daemon.model.when(lambda asked: "update_memory" in asked.tools, lambda _: call("update_memory", add=[unique()]))
    trial = Trial(daemon, size, site, mail, radicale)
    homes.fill_outside(trial)
    outside.add_calendar(trial)
    homes.fill(daemon, size, Settings(timezone="UTC"))
    return trial


def plan(rounds):
    """Commands and restarts are slow and vary little, so they are repeated less."""
    quick, commands = uses.QUICK + outside.QUICK, outside.COMMANDS + uses.COMMANDS
    return (outside.first_command, *quick * rounds, *commands, *[uses.restart] * min(rounds, MAX_RESTARTS))


def idle(daemons):
    time.sleep(10)  # for the first heartbeat after a start
    before = [cpu_seconds(daemon) for daemon in daemons]
    time.sleep(IDLE_SECONDS)
    used = [cpu_seconds(daemon) - start for daemon, start in zip(daemons, before, strict=True)]
    memory = [sum(process.memory_full_info().pss for process in processes(daemon)) for daemon in daemons]
    return {
        "Idle CPU, %": [100 * seconds / IDLE_SECONDS for seconds in used],
        "Idle PSS, MiB": [size / 2**20 for size in memory],
    }


def print_table(trials, more):
    rows = {
        ", ".join(filter(None, use)): [1000 * statistics.median(trial.times[use]) for trial in trials]
        for use in sorted(trials[0].times)
    }
    print("| Milliseconds, unless it says otherwise | New | Heavy | Ratio |\n|---|---:|---:|---:|")
    for name, (new, heavy) in (rows | more).items():
        figures = (f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in (new, heavy))
        print(f"| {name} | {' | '.join(figures)} | {f'{heavy / new:.1f}' if new else ''} |")
    print("\nLeft out:", *(f"- {name}: {reason}" for name, reason in uses.LEFT_OUT.items()), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the heavy home, such as 0.001 for a quick check")
    parser.add_argument("--rounds", type=int, default=5, help="of the quick uses")
    options = parser.parse_args()
    with ExitStack() as stack:
        trials = [prepare(stack, size) for size in (homes.NEW, homes.heavy(options.scale))]
        for use in plan(options.rounds):
            for trial in trials:
                use(trial)
        print_table(trials, idle([trial.daemon for trial in trials]))
        covered = {name for name, _ in trials[0].times} | uses.LEFT_OUT.keys()
        if missing := everything(trials[0].daemon.app) - covered:
            sys.exit(f"Neither timed nor left out with a reason: {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()
