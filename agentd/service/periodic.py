"""Runs every `PeriodicTask`, with APScheduler. Timers that must survive a restart belong to the engine's clock."""

import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature, PeriodicTask
from agentd.service import logs

START_DELAY = 2  # seconds, so that the first reply after a start goes first
ROTATION_INTERVAL = 60
THREADS = 3  # each costs memory, and few tasks take long


class Scheduler:
    def __init__(self, tasks: Callable[[], Sequence[PeriodicTask]]) -> None:
        self._tasks = tasks
        self._jobs: list[Any] = []

    def run(self) -> None:
        """Run each task once at the start, and then at its interval. No task overlaps itself."""
        time.sleep(START_DELAY)
        from apscheduler.executors.pool import ThreadPoolExecutor
        from apscheduler.schedulers.blocking import BlockingScheduler

        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        scheduler = BlockingScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
        scheduler.add_executor(ThreadPoolExecutor(THREADS))
        self._jobs = [
            scheduler.add_job(_attempt, "interval", [task], seconds=task.seconds, next_run_time=datetime.now(UTC))
            for task in self._tasks()
        ]
        scheduler.start()

    def realign(self) -> None:
        """APScheduler follows the wall clock, so after that was set back no task would run until it caught up."""
        for job in self._jobs:
            job.modify(next_run_time=datetime.now(UTC))


def _attempt(task: PeriodicTask) -> None:
    try:
        task.run()
    except Exception as error:
        logs.report(error)


def feature(core: Core, scheduler: Scheduler) -> Feature:
    rotation = PeriodicTask(ROTATION_INTERVAL, partial(logs.rotate, core.home))
    daemons = [Daemon("gateway", scheduler.run)]
    if core.settings.redis_url:  # then a machine may have a log but no gateway
        rotate = Scheduler(lambda: [rotation]).run
        daemons += [Daemon("worker", rotate), Daemon("sidecar", rotate)]
    return Feature(daemons=daemons, periodic_tasks=[rotation])
