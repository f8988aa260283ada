"""A message through Telegram and back, the start-up and the idle memory, against a model that answers at once."""

import statistics
import tempfile
import time
from contextlib import closing

import psutil

from benchmarks.measure import p95, report, report_ms
from tests.support.harness import Daemon, unique
from tests.support.scripted.telegram import ScriptedTelegram

OWNERS = range(1, 51)


def round_trip(daemon, telegram, chat, reply=""):
    marker = unique()
    daemon.model.script(marker, f"{reply}\n\n{marker}")
    update = telegram.write(chat, marker)
    seconds = telegram.heard(chat, marker).at - update.at
    time.sleep(0.05)
    return seconds


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Daemon(folder)) as daemon,
        ScriptedTelegram(limits=False) as telegram,
    ):
        update = telegram.write(1, "hello")
        daemon.start(wait=False, AGENTD_TELEGRAM__OWNERS=",".join(map(str, OWNERS)), **telegram.env)
        report("Start to the first reply", telegram.heard(1, "ok").at - update.at, "s")
        time.sleep(2)
        tree = [supervisor := psutil.Process(daemon.process.pid), *supervisor.children(recursive=True)]
        report("Idle memory (PSS) of all processes", sum(each.memory_full_info().pss for each in tree) / 1e6, "MB")

        times = [round_trip(daemon, telegram, OWNERS[number % 10]) for number in range(100)]
        report_ms("Message in to reply out", times, at_most=50)
        report("The same, 95th percentile", p95(times) * 1000, "ms")
        for size in (10_000, 100_000):
            reply = "Some **bold** words and `code`, in a line of a long reply.\n\n" * (size // 60)
            times = [round_trip(daemon, telegram, chat, reply) for chat in OWNERS[10:13]]
            report_ms(f"Message in to the last part of {size:,} characters", times)

        daemon.model.default = marker = unique()
        updates = {chat: telegram.write(chat, "hello") for chat in OWNERS[13:]}
        times = [telegram.heard(chat, marker).at - update.at for chat, update in updates.items()]
        report(f"{len(updates)} chats at once, median", statistics.median(times) * 1000, "ms")


if __name__ == "__main__":
    main()
