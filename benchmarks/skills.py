"""What skills and the history add to a turn, a save, a command and an idle daemon."""

import time

from agentd.safety.history import History
from agentd.skills.store import SkillStore
from benchmarks.measure import report, report_ms, running_daemon, timed
from benchmarks.turns import tool_steps
from tests.support.harness import unique
from tests.support.scripted.model import call


def stock(folder, count):
    for number in range(count):
        (skill := folder / f"job-{number}").mkdir(exist_ok=True)
        description = f"Handles topic{number}. " + "Use it when the owner asks for this kind of job. " * 5
        (skill / "SKILL.md").write_text(f"---\nname: job-{number}\ndescription: {description}\n---\n" + "Step.\n" * 300)
    time.sleep(2.5)


def measure_catalog(home, count, at_most=None):
    stock(home.workspace / "skills", count)
    skills, history = SkillStore(home), History(home)
    report_ms(f"{count} skills: first read", timed(skills.catalog))
    report_ms(f"{count} skills: the prompt's section", timed(lambda: skills.catalog().listing, 100), at_most)
    report(f"{count} skills: its size", len(skills.catalog().listing), "chars")
    report_ms(f"{count} skills: a search", timed(lambda: skills.catalog().search("job on topic77"), 10))
    report_ms(f"{count} skills: the history's scan after an edit", timed(history.settle, 5))


def main():
    with running_daemon() as daemon:
        daemon.ask("warm", "hello")
        report_ms("Turn, bundled skills only", timed(lambda: daemon.ask(unique(), "hello"), 30))
        measure_catalog(daemon.home, 500, at_most=2)
        report_ms("Turn, 500 skills", timed(lambda: daemon.ask(unique(), "hello"), 30))
        for path in ("plain.md", "USER.md"):
            saves = [call("write", path=path, content=f"version {number}") for number in range(20)]
            report_ms(f"Tool step: write {path}", tool_steps(daemon, saves))

        def claim():
            with History(daemon.home).claim("run", "A command"):
                pass

        report_ms("What the history adds to a command", timed(claim, 100), at_most=1)
        time.sleep(2)
        gateway = daemon.child("gateway")
        before = sum(gateway.cpu_times()[:4])
        time.sleep(10)
        report("The whole gateway, idle", (sum(gateway.cpu_times()[:4]) - before) * 10, "% CPU")
        measure_catalog(daemon.home, 5000)


if __name__ == "__main__":
    main()
