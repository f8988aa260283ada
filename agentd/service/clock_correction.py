"""What follows when the clock is set back. The engine has already moved its own timers, and starts this run."""

import logging
from dataclasses import replace

from agentd.durable import Batch, Context, Handler
from agentd.durable.presence import Presence
from agentd.durable.schedules import Schedules
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.service import periodic
from agentd.service.models import CLOCK_CORRECTION

log = logging.getLogger(__name__)


def feature(core: Core) -> Feature:
    scheduler = periodic.Scheduler(lambda: core.features.periodic_tasks)

    def correct(ctx: Context, seconds: float) -> None:
        log.warning("The clock went back by %.0f s, so timers and schedules are set anew", seconds)
        ctx.step("correct", lambda: _correct(core, ctx.tx))
        scheduler.realign()

    return replace(periodic.feature(core, scheduler), runs=[Handler(CLOCK_CORRECTION, correct)])


def _correct(core: Core, tx: Batch) -> None:
    engine, now = core.engine, core.engine.now()
    Schedules(engine).realign(tx)
    Presence(engine).realign(tx)
    for index in ("chats", "unparked"):
        for conversation in engine.query("ZRANGEBYSCORE", index, now, "+inf"):
            tx.redis("ZADD", index, "XX", now, conversation)
    # A model that is still down is noted again by its next call, and a new pairing code is one message away.
    tx.redis("DEL", "troubles", "pairings")
