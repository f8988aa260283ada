"""Waiting notes in the prompt, and the heartbeat that has them distilled."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from redis import RedisError

from agentd.durable import Context, Handler, untyped
from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature, TurnHooks
from agentd.loop.scope import Scope
from agentd.memory.distilling import DISTILLATION
from agentd.memory.logs import MEMORY
from agentd.memory.notes import day_of
from agentd.memory.tools import NOTING, distiller, library, note_later, noting, tools

MAX_CHECKED = 30  # files whose encoding `status` looks at


class NoteFacts(TurnHooks):
    def on_facts(self, ctx: Context, scope: Scope, facts: list[str]) -> None:
        note_later(ctx.tx, scope, facts)


def feature(core: Core) -> Feature:
    return Feature(
        tools=tools(core),
        runs=[
            Handler(DISTILLATION, untyped(core.part(distiller).run)),
            Handler(NOTING, untyped(partial(noting, core))),
        ],
        sections={"Recent notes": lambda scope: core.part(library).backlog.section() if scope.private else ""},
        hooks=NoteFacts(),
        daemons=[Daemon("gateway", partial(heartbeat, core))],
        problems=partial(problems, core),
    )


def heartbeat(core: Core) -> None:
    time.sleep(min(core.settings.heartbeat.every, 5))  # the first reply after a start goes first
    from apscheduler.schedulers.blocking import BlockingScheduler

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    # The first beat comes now, or a daemon that is often restarted would never have one.
    options = {"seconds": core.settings.heartbeat.every, "next_run_time": datetime.now(UTC), "misfire_grace_time": None}
    scheduler = BlockingScheduler(timezone=UTC)
    for job in (core.part(distiller).beat, core.part(library).index.update):
        scheduler.add_job(_attempt, "interval", [job], **options)
    scheduler.start()


def _attempt(job: Callable[[], object]) -> None:
    """APScheduler would log a traceback for trouble that passes, such as a full disk."""
    try:
        job()
    except (UserError, OSError, RedisError) as error:
        logging.getLogger(__name__).warning("The heartbeat failed: %s", explain(error))


def problems(core: Core) -> list[str]:
    unread = core.part(library).logs.unreadable()[:5]
    files = [
        f"{file} is left out of the memory: it is a symlink, unreadable, nested too deep or over 50 MB."
        for file in unread
    ]
    logs = core.part(library).logs
    newest = sorted(logs.files(), key=lambda file: (file == MEMORY, day_of(file)))[-MAX_CHECKED:]
    files += filter(None, map(logs.encoding_problem, newest))
    return files + core.part(distiller).problems()
