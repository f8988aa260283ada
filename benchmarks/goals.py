"""A 200-turn goal through compactions and kills, and what a goal's bookkeeping takes on small and large folders."""

import random
import time

from agentd.goals.progress import folder_digest
from benchmarks.measure import report, report_ms, running_daemon, timed
from tests.support.harness import unique
from tests.support.scripted.goal import Scene, marathon, verdict
from tests.support.scripted.model import call

TURNS = 200
KILLS = {20: "worker", 50: "gateway", 80: "redis", 110: "tree", 140: "worker", 170: "tree"}


def long_goal():
    with running_daemon(AGENTD_CONTEXT_WINDOW="20000") as daemon:
        goal, compactions = marathon(daemon, TURNS, KILLS)
    report(f"Turns counted by a {TURNS}-turn goal, through {len(KILLS)} kills", goal["turns"], "turns", at_least=TURNS)
    report("Compactions on the way", compactions, "", at_least=1)
    report("A turn with its check, restarts included", goal["seconds"] / TURNS * 1000, "ms")


def jostled(daemon, seed):
    """Whether a goal still completes, with one report, after commands and messages that race with its runs."""
    chance = random.Random(seed)
    scene = Scene(daemon, lambda _: call("write", path=f"{seed}.txt", content=unique()), verdict("not_met"))
    scene.set("check: true", "budget: $500")
    for _ in range(40):
        words = ["/goal pause", "/goal resume", "/goal resume", "/stop", "/goal edit check: :", "/compact", "Hello"]
        scene.command(chance.choice(words))
        time.sleep(chance.random() / 15)
    scene.judge = verdict("met")
    scene.command("/goal resume")
    daemon.heard(scene.name, "Goal complete")
    scene.rests()
    return sum("Goal complete" in text for text in scene.said) == 1


def folder_of(daemon, count):
    folder = daemon.workspace / unique()
    for number in range(count):
        (part := folder / "tests" / str(number // 100)).mkdir(parents=True, exist_ok=True)
        (part / f"{number}.py").write_text(f"assert {number}\n" * 200)
    return folder


def bookkeeping(daemon, count):
    scene, folder = Scene(daemon, call("update_goal", status="waiting", until="1h")), folder_of(daemon, count)
    report_ms(f"/goal with {count:,} protected files", timed(lambda: scene.set(f"dir: {folder}", "protect: tests/**")))
    scene.reaches("waiting")
    goal = daemon.app.goals.store.get(scene.name)
    protection = daemon.app.goals.protection
    report_ms("  comparing them", timed(lambda: protection.violations(goal), 3))
    report_ms("  looking for progress", timed(lambda: folder_digest(protection.boundary(goal)), 3))
    report_ms("  /goal alone", timed(lambda: scene.command("/goal"), 20))


def main():
    long_goal()
    with running_daemon() as daemon:
        survivors = sum(jostled(daemon, seed) for seed in range(5))
        report("Goals that complete once after 40 racing commands, of 5", survivors, "goals", at_least=5)
        for count in (500, 5000):
            bookkeeping(daemon, count)
        before = len(daemon.model.requests)
        time.sleep(3)
        report("Model calls in 3 s with two goals waiting", len(daemon.model.requests) - before, "calls", at_most=0)


if __name__ == "__main__":
    main()
