"""Waiting notes in the prompt, and the heartbeat that has them distilled."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from redis import RedisError

from agentd.errors import UserError, explain
from agentd.loop.core import App
from agentd.memory.distilling import DISTILLATION
from agentd.memory.logs import MEMORY
from agentd.memory.notes import day_of
from agentd.memory.tools import distiller, library

MAX_CHECKED = 30  # files whose encoding `status` looks at


def install(app: App) -> None:
    app.hooks.sections["Recent notes"] = lambda scope: app.part(library).backlog.section() if scope.private else ""
    app.handle(DISTILLATION, lambda ctx: app.part(distiller).run(ctx))
    app.services["gateway"].append(partial(heartbeat, app))
    app.problems.append(partial(problems, app))


def heartbeat(app: App) -> None:
    time.sleep(min(app.settings.heartbeat.every, 5))  # the first reply after a start goes first
    from apscheduler.schedulers.blocking import BlockingScheduler

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    # The first beat comes now, or a daemon that is often restarted would never have one.
    options = {"seconds": app.settings.heartbeat.every, "next_run_time": datetime.now(UTC), "misfire_grace_time": None}
    scheduler = BlockingScheduler(timezone=UTC)
    for job in (app.part(distiller).beat, app.part(library).index.update):
        scheduler.add_job(_attempt, "interval", [job], **options)
    scheduler.start()


def _attempt(job: Callable[[], object]) -> None:
    """APScheduler would log a traceback for trouble that passes, such as a full disk."""
    try:
        job()
    except (UserError, OSError, RedisError) as error:
        logging.getLogger(__name__).warning("The heartbeat failed: %s", explain(error))


def problems(app: App) -> list[str]:
    unread = app.part(library).logs.unreadable()[:5]
    files = [
        f"{file} is left out of the memory: it is a symlink, unreadable, nested too deep or over 50 MB."
        for file in unread
    ]
    logs = app.part(library).logs
    newest = sorted(logs.files(), key=lambda file: (file == MEMORY, day_of(file)))[-MAX_CHECKED:]
    files += filter(None, map(logs.encoding_problem, newest))
    return files + app.part(distiller).problems()
