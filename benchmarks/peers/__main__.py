"""Installs the peers, measures agentd beside them, and prints each row as soon as it is known."""

import argparse
import fcntl
import os
import socket
import statistics
import struct
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks import syncs
from benchmarks.peers import day, workloads
from benchmarks.peers.products import Agentd, Hermes, Nanobot, install

PARTS = {
    "speed": "a turn, a tool step and 50 chats",
    "slow-disk": "the same with syncs of 5 ms",
    "start": "from starting to the first reply",
    "details": "the first streamed word, and a command",
    "openai": "a turn, a tool step and the start with OpenAI's protocol",
    "idle": "memory and CPU after one reply",
    "used": "memory after 2,000 turns",
    "prompt": "characters, so the machine may be busy",
    "cost": "tokens, so the machine may be busy",
    "later-cost": "the fourth day in the same chat; only if named",
    "long-chat": "a turn after 200 turns; only if named",
    "dbos": "checkpointed steps beside DBOS; only if named",
}


class Comparison:
    def __init__(self, options):
        self.options = options
        self.kinds = [Agentd, Nanobot, *([Hermes] if options.hermes else [])]

    @contextmanager
    def fresh(self, kind, **how):
        with tempfile.TemporaryDirectory() as folder, closing(kind(self.options.folder, folder, **how)) as product:
            yield product

    def compare(self, workload, note="", kinds=None, **how):
        """One product runs at a time. A row is whole once the last has given its figure."""
        *others, last = kinds or self.kinds
        earlier = []
        for kind in others:
            with self.fresh(kind, **how) as product:
                earlier.append(dict(workload(product)))
        with self.fresh(last, **how) as product:
            for name, figure in workload(product):
                row(name + note, [*(figures[name] for figures in earlier), figure])

    def cost(self, days=1):
        def cents(kind, pattern, seed):
            with self.fresh(kind) as product:
                return day.cents(product, pattern, seed, days)

        seeds = range(1, self.options.seeds + 1)
        with ThreadPoolExecutor(6) as pool:
            results = {
                pattern: [[pool.submit(cents, kind, pattern, seed) for seed in seeds] for kind in self.kinds]
                for pattern in day.PATTERNS
            }
            for pattern, futures in results.items():
                costs = [[future.result() for future in each] for each in futures]
                ratios = ", ".join(f"{ours / theirs:.2f}" for ours, theirs in zip(*costs[:2], strict=True))
                row(
                    f"Day {days}'s cost, {pattern}, cents (by seed: {ratios})",
                    [statistics.mean(each) for each in costs],
                )

    def dbos(self):
        from benchmarks.peers import steps

        figures = steps.of_agentd(), steps.of_dbos(self.options.folder / "dbos/bin/python")
        for name, *pair in zip(steps.NAMES, *figures, strict=True):
            row(f"Beside DBOS: {name}", pair)

    def run(self, part):
        match part:
            case "slow-disk":
                self.compare(workloads.speed, " (5 ms syncs)", env=syncs.environment())
            case "openai":
                for workload in (workloads.turns, workloads.start):
                    self.compare(workload, " (OpenAI)", [Agentd, Nanobot], provider="openai")
            case "later-cost":
                self.cost(days=4)
            case "cost" | "dbos":
                getattr(self, part)()
            case _:
                self.compare(getattr(workloads, part.replace("-", "_")))


def row(name, figures):
    ours, theirs = figures[:2]
    cells = [f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}" for figure in figures]
    cells.insert(2, f"{ours / theirs:.2f}" if theirs else "")
    print(f"| {' | '.join([name, *cells])} |", flush=True)


def parse_options():
    parts = "\n".join(f"  {name:<11}{summary}" for name, summary in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"parts:\n{parts}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[:-3], metavar="PART")
    parser.add_argument("--hermes", action="store_true", help="also measure Hermes Agent, which is slow")
    parser.add_argument("--seeds", type=int, default=3, help="how many days of each pattern")
    parser.add_argument("--folder", type=Path, default="~/.cache/agentd-peers", help="where the peers are installed")
    options = parser.parse_args()
    options.folder = options.folder.expanduser().resolve()
    return options


def main():
    options = parse_options()
    if "ISOLATED" not in os.environ:
        wanted = {"nanobot": True, "tokeniser": True, "hermes": options.hermes, "dbos": "dbos" in options.only}
        install(options.folder, [name for name in wanted if wanted[name]])
        # From here on there is only loopback, so no product can reach the internet or wait for it.
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        command = [*unshare, sys.executable, "-m", __package__, *sys.argv[1:]]
        os.execvpe("unshare", command, os.environ | {"ISOLATED": ""})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x1))  # SIOCSIFFLAGS: up
    columns = ["Measure", "agentd", "nanobot", "Ratio", *(["Hermes"] if options.hermes else [])]
    print(f"| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}", flush=True)
    comparison = Comparison(options)
    for part in options.only:
        comparison.run(part)


if __name__ == "__main__":
    main()
