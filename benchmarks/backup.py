"""Backup and restore at the usual size and at ten times that, and what the other operating commands take."""

from agentd.durable import Kind
from agentd.service.backup import store
from agentd.service.backup.restoring import restore
from agentd.service.backup.saving import save
from agentd.storage.home import Home
from benchmarks.measure import report, report_ms, running_daemon, timed

LATER = 4e9


def measure(daemon, runs):
    engine, archive = daemon.app.engine, daemon.home.root.with_name("backup.tar.gz")
    while (stored := engine.query("ZCARD", "runs")) < runs:
        with engine.batch() as tx:
            for number in range(stored, stored + 500):
                tx.spawn(Kind("work", object, object), "x" * 1000, at=LATER)
                if number % 5 == 0:
                    (daemon.home.outputs / f"{number}.txt").write_text(f"line {number}\n" * 1000)
    size, target = f"{runs:,} runs, {runs // 5:,} files", Home(archive.with_name(f"restored-{runs}"))
    report(f"Backup, {size}", *timed(lambda: save(daemon.home, archive, secrets=False)), "s")
    report("  of which reading Redis", *timed(lambda: store.snapshot(engine.redis)), "s")
    report(f"Restore, {size}", *timed(lambda: restore(target, archive, force=False)), "s")
    report_ms(f"/metrics, {runs:,} runs", timed(lambda: daemon.http("GET", "/metrics"), 20))


def main():
    with running_daemon() as daemon:
        report("agentd doctor", *timed(lambda: daemon.cli("doctor")), "s")
        report_ms("agentd logs", timed(lambda: daemon.cli("logs"), 3))
        measure(daemon, 5_000)
        measure(daemon, 50_000)


if __name__ == "__main__":
    main()
