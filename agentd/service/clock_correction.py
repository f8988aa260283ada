"""What follows when the clock is set back. The engine has already moved its own timers, and starts this run."""

import logging
from typing import get_args

from agentd.durable import Batch, Context, Handler, Kind, Role, untyped
from agentd.durable.schedules import Schedules
from agentd.loop.core import Core
from agentd.loop.feature import Feature

CORRECTION = Kind("clock", queue="gateway", quiet=True)
MAX_ALIVE_SECONDS = 60  # far more than any heartbeat promises
log = logging.getLogger(__name__)


def feature(core: Core) -> Feature:
    def correct(ctx: Context) -> None:
        log.warning("The clock went back by %.0f s, so timers and schedules are set anew", ctx.input)
        ctx.step("correct", lambda: _correct(core, ctx.tx))

    return Feature(runs=[Handler(CORRECTION, untyped(correct))])


def _correct(core: Core, tx: Batch) -> None:
    engine, now = core.engine, core.engine.now()
    Schedules(engine).realign(tx)
    # Or a process that died would count as alive, and keep its channels.
    for role in get_args(Role):
        for owner in engine.query("ZRANGEBYSCORE", f"alive:{role}", now + MAX_ALIVE_SECONDS, "+inf"):
            tx.redis("ZADD", f"alive:{role}", "XX", now, owner)
    for index in ("chats", "unparked"):
        for conversation in engine.query("ZRANGEBYSCORE", index, now, "+inf"):
            tx.redis("ZADD", index, "XX", now, conversation)
    # A model that is still down is noted again by its next call, and a new pairing code is one message away.
    tx.redis("DEL", "troubles", "pairings")
