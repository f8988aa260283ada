"""How quickly the console's pages answer with 100,000 runs on record."""

import statistics

from agentd.durable import Kind
from agentd.llm.base import Usage
from agentd.llm.spending import Payer
from benchmarks.measure import report, report_ms, running_daemon, timed
from tests.support.browser import Visitor
from tests.support.scripted.model import call

RUNS, BATCH = 100_000, 200
REPLY = "Here is **what I found**:\n\n" + "- a point with `code` and a [link](https://example.com)\n" * 8


def fill(engine, cause):
    """Half are turns and half are a function's, so that two large filters can have no run in common."""
    turn, function = Kind("turn", object, object, quiet=True), Kind("function", object, object, quiet=True)
    called = {"input": {"trigger": "schedule"}, "data": None}
    for _ in range(RUNS // BATCH):
        with engine.batch() as tx:
            tx.cause = cause
            ids = [tx.spawn(turn, {}, at=4e9, conversation="main") for _ in range(BATCH // 2)]
            ids += [tx.spawn(function, called, at=4e9, subject="low_disk") for _ in range(BATCH // 2)]
            for id in ids:
                tx.redis("HSET", f"run:{id}", "fence", "filler")
        pipeline = engine.redis.pipeline(transaction=False)
        for number, id in enumerate(ids):
            ending = ("completed", '"A result of ordinary length."') if number % 50 else ("cancelled", "null")
            pipeline.evalsha(engine._script.sha, 0, "finish", id, "filler", *ending)
        pipeline.execute()


def main():
    with running_daemon(AGENTD_RUNS__KEEP_MOST=str(RUNS * 2)) as daemon:
        app, engine = daemon.app, daemon.app.engine
        daemon.model.script("work", *(call("find", pattern=f"{number}*") for number in range(20)), REPLY)
        daemon.ask("main", "work")
        [turn] = engine.runs(kind="turn")
        daemon.command("project", "/goal Finish the project\nbudget: 1k")
        with engine.batch() as tx:
            for number in range(1000):
                app.chats.say(tx, f"chat {number}", REPLY)
                app.chats.say(tx, "main", REPLY)
        app.feed.archive()
        app.models.spending.record(Payer(), app.settings.model, Usage(1000, 9000, output=500))
        fill(engine, turn)
        report("Runs on record", sum(engine.counts().values()), "runs", at_least=RUNS)

        oldest = engine.runs(1, RUNS - 100)[0].created
        pages = {
            "Chat of 1,000 messages": ("/", {}),
            "Conversations, of 1,000": ("/conversations", {}),
            "Health and approvals": ("/notices", {}),
            "Permissions": ("/permissions", {}),
            "Secrets": ("/secrets", {}),
            "Accounts": ("/accounts", {}),
            "Settings": ("/settings", {}),
            "Overview": ("/overview", {}),
            "Changes": ("/changes", {}),
            "Runs": ("/runs", {}),
            "Runs, the oldest page": ("/runs", {"until": oldest}),
            "Runs by status": ("/runs", {"status": "cancelled"}),
            "Runs by kind": ("/runs", {"kind": "function"}),
            "Runs by conversation": ("/runs", {"conversation": "main"}),
            "Runs by subject": ("/runs", {"subject": "low_disk"}),
            "Runs by cause": ("/runs", {"cause": turn.id}),
            "Runs by three filters": ("/runs", {"kind": "turn", "status": "cancelled", "conversation": "main"}),
            "Runs by two filters of 50,000 that share none": ("/runs", {"kind": "turn", "subject": "low_disk"}),
            "A timeline of 43 steps, with 100,000 runs that it started": ("/run", {"id": turn.id}),
            "Goals": ("/goals", {}),
            "Functions": ("/functions", {}),
            "A function with 50,000 runs": ("/function", {"name": "low_disk"}),
            "Schedules": ("/schedules", {}),
            "Memory": ("/memory", {}),
            "Memory search": ("/memory", {"q": "point"}),
            "A file and its history": ("/file", {"path": "MEMORY.md"}),
            "Skills": ("/skills", {}),
            "Spending over 90 days": ("/spending", {"days": 90}),
        }
        [loading] = timed(lambda: Visitor(daemon))
        owner, firsts = Visitor(daemon), {}
        for name, (path, query) in pages.items():

            def visit(path=path, query=query):
                assert owner.get(path, **query)[0] == 200

            first, *times = timed(visit, 12)
            firsts[name] = first
            report_ms(name, times, at_most=100)
        report("Signing in, which loads the console", loading * 1000, "ms")
        report("A page's first visit since the start, median", statistics.median(firsts.values()) * 1000, "ms")
        for name in sorted(firsts, key=firsts.get)[-3:]:
            report(f"  {name}", firsts[name] * 1000, "ms")


if __name__ == "__main__":
    main()
