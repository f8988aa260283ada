"""What follows when the clock is set back. The engine has already moved its own timers, and starts this run."""

import logging

from agentd.channels.service import ChannelService
from agentd.durable import Batch, Context, Handler
from agentd.durable.presence import Presence
from agentd.durable.schedules import Schedules
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.service.models import CLOCK_CORRECTION
from agentd.service.periodic import Scheduler

log = logging.getLogger(__name__)


def feature(core: Core, scheduler: Scheduler, channels: ChannelService) -> Feature:
    def realign(tx: Batch) -> None:
        Schedules(core.engine).realign(tx)
        Presence(core.engine).realign(tx)
        core.chats.realign(tx, core.engine.now())
        core.models.outage_store.clear_all(tx)  # a model that is still down is noted again by its next call
        core.policy.approvals.realign(tx)
        channels.realign(tx)

    def correct(ctx: Context, seconds: float) -> None:
        log.warning("The clock went back by %.0f s, so timers and schedules are set anew", seconds)
        ctx.step("correct", lambda: realign(ctx.tx))
        scheduler.realign()

    return Feature(runs=[Handler(CLOCK_CORRECTION, correct)])
