"""The overhead of a turn, and the conversation's share of Redis, over 5,000 turns."""

import statistics

from benchmarks.measure import report, report_ms, running_daemon, timed
from tests.support.harness import unique
from tests.support.scripted.model import say

TURNS = 5000
MESSAGE = "Could you look over the plan for the week and tell me what I have forgotten? "


def overheads(daemon, conversations):
    """Each turn's time, less what the scripted model took to check and count the history."""
    times = []
    for conversation in conversations:
        daemon.model.requests.clear()
        (took,) = timed(lambda name=conversation: daemon.ask(name, MESSAGE))
        times.append(took - sum(request.answered - request.received for request in daemon.model.requests))
    return times


def share(daemon):
    query = daemon.app.engine.query
    daemon.app.feed.archive()
    return sum(query("MEMORY USAGE", key, "SAMPLES", 0) for key in query("KEYS", "*:long*") if "runs:" not in key)


def main():
    # The scripted calls are priced like real ones, and would reach the daily cap.
    with running_daemon(AGENTD_BUDGET__DAILY_DOLLARS="10000") as daemon:
        daemon.model.keep = False
        daemon.model.default = say("Here is what I would add to it, in order of urgency. " * 3)
        old, new, shares = [], [], []
        for _ in range(TURNS // 100):
            old.append(overheads(daemon, ["long"] * 100))
            new += overheads(daemon, [unique() for _ in range(10)])
            shares.append(share(daemon))
        assert not daemon.model.refused
        report_ms("Overhead of a turn in a new conversation", new)
        report_ms("The same in turns 4,001 to 5,000", late := [time for batch in old[-10:] for time in batch])
        report("Their ratio", statistics.median(late) / statistics.median(new), "x", at_most=2)
        fullest = max(map(statistics.median, old))
        report("The ratio in the slowest hundred turns", fullest / statistics.median(new), "x", at_most=2)
        for name, part in (("first", shares[: len(shares) // 2]), ("second", shares[len(shares) // 2 :])):
            report(f"Its largest share of Redis in the {name} half", max(part) / 1000, "kB")


if __name__ == "__main__":
    main()
