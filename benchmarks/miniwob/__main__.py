"""Run as `python -m benchmarks.miniwob`. A task passes if its own page gives the full reward for every seed."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.browsing import agent_for, isolate, turn
from benchmarks.chaos.world import eventually
from benchmarks.miniwob.page import Page
from benchmarks.miniwob.solutions import SOLUTIONS
from tests.support.scripted.site import Site

PACKAGE = "miniwob==1.1.0"
FOLDER = Path(sys.prefix, "miniwob")
PAGES = FOLDER / "miniwob/html"
# What MiniWoB's own driver does: seed, start and collect the reward. The time limit is lifted, and the score hidden.
DRIVER = """
addEventListener("load", () => setTimeout(() => {
  const end = core.endEpisode;
  core.endEpisode = (reward) => {
    if (core.EP_TIMER !== null) fetch(`/reward${location.search}&reward=${reward}`);
    end(reward);
  };
  core.EPISODE_MAX_TIME = 600000;
  Math.seedrandom(core.QueryString.seed);
  core.startEpisodeReal();
  for (const each of document.querySelectorAll("#reward-display, #click-canvas")) each.style.display = "none";
}));
"""


def install():
    if not PAGES.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", FOLDER, PACKAGE], check=True)


def play(agent, site, task, seed):
    """The reason for a failure, with all that the tool returned, or None."""
    query = f"?task={task}&seed={seed}"
    url = f"{site.url}/miniwob/{task}.html{query}"
    with turn(agent, f"Solve {url}", chat=task) as use:
        page = Page(use, url)
        try:
            SOLUTIONS[task](page)
        except Exception as error:
            return repr(error), page.log
    hits = eventually(lambda: site.hits(f"/reward{query}&"), 2)
    reward = hits[0].path.rpartition("=")[2] if hits else "none"
    return None if reward == "1" else (f"the reward is {reward}", page.log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SOLUTIONS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--verbose", action="store_true", help="show the calls and results of each failure")
    options, passed = parser.parse_args(), 0
    isolate(install)
    with Site(PAGES) as site, agent_for(site) as agent:
        site.page("/core/core.js", (PAGES / "core/core.js").read_text() + DRIVER, "text/javascript")
        site.page("/reward")
        for task in options.tasks:
            failures = {seed: found for seed in range(options.seeds) if (found := play(agent, site, task, seed))}
            agent.close()
            passed += not failures
            print("FAIL" if failures else "pass", task, flush=True)
            for seed, (reason, log) in failures.items():
                print(f"  seed {seed}: {reason}", *(log if options.verbose else ()), sep="\n", flush=True)
    print(f"{passed} of {len(options.tasks)} tasks pass on all {options.seeds} seeds")


if __name__ == "__main__":
    main()
