"""`python -m benchmarks.peers [FOLDER]` installs the peers there, runs everything, and prints the ratios."""

import fcntl
import os
import socket
import struct
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.peers import workloads
from benchmarks.peers.products import Agentd, Hermes, Nanobot, install

COST = "Input cost of a day's use, cents"
# The most that agentd's figure may be, as a share of the best among these peers.
TARGETS = {
    "One-step turn in a new chat, ms": (0.2, "nanobot"),
    "One-step turn after 200 turns, ms": (0.2, "nanobot"),
    "Tool step, ms": (0.25, "nanobot"),
    "50 chats at once, ms above the ideal": (0.33, "nanobot"),
    "System prompt and tools, characters": (0.5, "nanobot"),
    COST: (0.5, "nanobot", "Hermes"),
    "Start to first reply, ms": (1, "nanobot"),
    "Idle PSS, MiB": (1, "nanobot", "Hermes"),
    "100 checkpointed steps, ms": (0.33, "DBOS"),
    "50 runs of 10 steps at once, ms": (0.33, "DBOS"),
    "Idle CPU, %": (),
    "Idle model calls": (),
}


def measure(environments):
    def fresh(kind, workload, *arguments):
        with tempfile.TemporaryDirectory() as folder, closing(kind(environments, folder)) as product:
            return workload(product, *arguments)

    figures = {}
    for kind in (Agentd, Nanobot, Hermes):
        figures[kind.name] = fresh(kind, workloads.speed)
        print(kind.name, figures[kind.name], file=sys.stderr, flush=True)
    for kind in (Agentd, Nanobot, Hermes):
        figures[kind.name][COST] = fresh(kind, workloads.day, 1) * 100

    from benchmarks.peers import steps

    figures["DBOS"] = dict(zip(steps.NAMES, steps.of_dbos(environments / "dbos/bin/python"), strict=True))
    figures["agentd"] |= zip(steps.NAMES, steps.of_agentd(), strict=True)
    return figures


def show(figures):
    print(f"| Measure | {' | '.join(figures)} | Ratio | Target |\n|{'---|' * (len(figures) + 3)}")
    for name, target in TARGETS.items():
        cells = [_rounded(each[name]) if name in each else "" for each in figures.values()]
        ratio = figures["agentd"][name] / min(figures[peer][name] for peer in target[1:]) if target else None
        verdict = [f"{ratio:.2f}", f"{target[0]}{'' if ratio <= target[0] else ' (missed)'}"] if target else ["", ""]
        print(f"| {' | '.join([name, *cells, *verdict])} |", flush=True)


def _rounded(figure):
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def main():
    environments = Path(sys.argv[1] if len(sys.argv) > 1 else "~/.cache/agentd-peers").expanduser().resolve()
    if "ISOLATED" not in os.environ:
        install(environments)
        # From here on there is only loopback, so no product can reach the internet or wait for it.
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        os.execvpe(
            "unshare", [*unshare, sys.executable, "-m", __package__, environments], os.environ | {"ISOLATED": ""}
        )
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 0x1))  # SIOCSIFFLAGS: up
    show(measure(environments))


if __name__ == "__main__":
    main()
