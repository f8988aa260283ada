"""Run as `python -m benchmarks.browser`. It needs Node 22 or later, `ip`, and user namespaces."""

import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from agentd.browser import program
from benchmarks.browser.players import Ours, Theirs, size
from benchmarks.browser.tasks import FRAME, OTHER_PAGES, TASKS
from benchmarks.browsing import agent_for, isolate, turn
from benchmarks.measure import report
from tests.support.scripted.site import Site

PACKAGE = "@playwright/mcp@0.0.88"
ROUNDS = 3  # for the times, since some actions occur once in a round
FOLDER = Path(sys.prefix, "playwright-mcp")


def install():
    if not (FOLDER / "node_modules").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", FOLDER, PACKAGE], check=True)


@contextmanager
def playwright_mcp(folder):
    """On its defaults, with the same Chromium. Playwright turns background networking off."""
    options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program.require()]
    script = str(FOLDER / "node_modules/@playwright/mcp/cli.js")
    server = StdioServerParameters(command="node", args=[script, *options], cwd=folder, env={"HOME": folder})
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(stdio_client(server)) as streams,
        portal.wrap_async_context_manager(ClientSession(*streams)) as session,
    ):
        portal.call(session.initialize)
        tools = [(tool.name, tool.description, tool.input_schema) for tool in portal.call(session.list_tools).tools]
        yield partial(portal.call, session.call_tool), schema_size(tools)


def schema_size(tools):
    keys = "name", "description", "input_schema"
    return sum(len(json.dumps(dict(zip(keys, tool, strict=True)), separators=(",", ":"))) for tool in tools)


def play(players, urls):
    """They take turns at going first. Yields a line for each task."""
    for player in players:
        player.open(urls["thanks"])  # starts its browser
        player.calls.pop()
    for number, (name, (_, solve)) in enumerate(TASKS.items()):
        before = [len(player.calls) for player in players]
        for player in players[:: -1 if number % 2 else 1]:
            player.open(urls[name])
            solve(player)
        ours, theirs = (player.calls[start:] for player, start in zip(players, before, strict=True))
        yield f"{name:<20}{sum(map(size, ours)):>8,}{sum(map(size, theirs)):>8,}{len(ours):>4}{len(theirs):>4}"


def compare(name, figures, at_most=None):
    ours, theirs = figures
    report(f"{name}: {ours:,.0f} and {theirs:,.0f}", ours / theirs, "times", at_most)


def summarize(players, schemas):
    results = [sum(map(size, player.calls)) for player in players]
    compare("Characters of schemas", schemas)
    compare("Characters of results", results)
    compare(
        "Both, with the schemas once a task", [a * len(TASKS) + b for a, b in zip(schemas, results, strict=True)], 0.5
    )
    compare("Both, with the schemas once in all", map(sum, zip(schemas, results, strict=True)), 0.5)
    compare("Calls", [len(player.calls) for player in players], 1)


def summarize_times(players):
    actions = [[call for call in player.calls if call.kind not in ("open", "look")] for player in players]
    for name, average in (("Mean", statistics.mean), ("Median", statistics.median)):
        compare(f"{name} ms of an action", [average(call.seconds * 1000 for call in each) for each in actions], 1)
    for kind in sorted({call.kind for call in actions[0]} | {"open"}):
        times = ([call.seconds * 1000 for call in player.calls if call.kind == kind] for player in players)
        compare(f"  Median ms of {kind}", map(statistics.median, times))
        compare(
            "    until its result is known", (statistics.median(until_known(each.calls, kind)) for each in players), 1
        )


def until_known(calls, kind):
    """The ms of each such action, and of the look that the script needed after it. agentd's actions include one."""
    for call, after in zip_longest(calls, calls[1:]):
        if call.kind == kind:
            yield 1000 * (call.seconds + (after.seconds if after and after.kind == "look" else 0))


def main():
    isolate(install)
    Ours.add_clock()
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(folder) as site,
        agent_for(site) as agent,
        playwright_mcp(folder) as (call_tool, their_schemas),
    ):
        pages = OTHER_PAGES | {name: body for name, (body, _) in TASKS.items()}
        urls = {name: site.page(f"/{name}", FRAME.format(name, body), "text/html") for name, body in pages.items()}
        spec = agent.app.features.tools.tools["browser"].spec
        players = ours, _ = Ours(None), Theirs(call_tool)
        for number in range(ROUNDS):
            with turn(agent, " ".join(urls.values())) as ours.use:
                rows = list(play(players, urls))
            if not number:
                print(f"{'Ours, then theirs':<20}{'Results':>16}{'Calls':>8}", *rows, sep="\n")
                summarize(players, [schema_size([(spec.name, spec.description, spec.parameters)]), their_schemas])
        summarize_times(players)


if __name__ == "__main__":
    main()
