"""Reminders on time and an idle daemon, with 10,000 pending; and 200 parents on a worker with 8 threads."""

import sys
import time
from datetime import UTC, datetime

from agentd.durable import new_id
from agentd.loop.scope import Scope
from agentd.reminders.models import ScheduleRequest
from benchmarks.measure import cpu_seconds, report, report_ms, running_daemon, timed
from tests.loop.test_delegation import wait_on_children
from tests.support.scripted.model import call

PENDING = int(sys.argv[1]) if sys.argv[1:] else 10_000
PARENTS = 200
IDLE_SECONDS = 30


def remind(daemon, chat, times):
    reminders, scope = daemon.app.reminders, Scope(chat=chat, conversation=chat, route="")
    with daemon.app.engine.batch() as tx:
        for at in times:
            request = ScheduleRequest(at=datetime.fromtimestamp(at, UTC).isoformat(), say=str(at))
            reminders.save(tx, reminders.draft(new_id(), scope, request))


def delays(daemon, count):
    """From each due time to the event that a connected client receives."""
    start = time.time() + 2
    remind(daemon, "due", [start + 0.2 * number for number in range(count)])
    events = (event for event in daemon.events("due") if event["type"] == "message")
    return [time.time() - float(event["text"]) for _, event in zip(range(count), events, strict=False)]


def main():
    with running_daemon(AGENTD_RUNS__THREADS="8") as daemon:
        tomorrow = time.time() + 86400
        for first in range(0, PENDING, 100):
            remind(daemon, "later", [tomorrow + 60 * number for number in range(first, first + 100)])
        late = delays(daemon, 20)
        report_ms(f"Due time to arrival, {PENDING:,} reminders pending: median", late, at_most=250)
        report("The same: slowest of 20", max(late) * 1000, "ms", at_most=250)
        before = cpu_seconds(daemon)
        time.sleep(IDLE_SECONDS)
        idle = 100 * (cpu_seconds(daemon) - before) / IDLE_SECONDS
        report(f"Idle CPU of all processes, {PENDING:,} reminders pending", idle, "%", at_most=0.5)
        report_ms("A turn that sets one more", timed(lambda: daemon.use(call("schedule", cron="@daily", say="x")), 5))
        report_ms("A turn that lists them", timed(lambda: daemon.use(call("schedules")), 3))
        report_ms("agentd schedules", timed(lambda: daemon.cli("schedules")))
        (seconds,) = timed(lambda: wait_on_children(daemon, PARENTS))
        report(f"{PARENTS} parents wait at once and finish, on 8 threads", seconds, "s")


if __name__ == "__main__":
    main()
