"""The runs that `agentd doctor` sends through the queues, and what `status` says of held runs and of storage."""

from functools import partial

from agentd.channels.service import ChannelService
from agentd.durable import Context, Handler
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.service.checks import check_environment
from agentd.service.models import PROBE, Finding, ProbeInput
from agentd.service.repair import checksums, losses
from agentd.storage import disk


def feature(core: Core, channels: ChannelService) -> Feature:
    def probe(ctx: Context, input: ProbeInput | None) -> list[Finding]:
        return list(check_environment(core, input.model)) if input else []

    def problems() -> list[str]:
        held = core.engine.counts()["held"]
        return [f"Runs held for your decision: {held}. `agentd held` lists them, to release or drop."] if held else []

    tasks = [PeriodicTask(30, partial(losses.announce, core, channels))]
    if not core.settings.redis_url:
        tasks.append(PeriodicTask(30, partial(checksums.update, core.home)))
    return Feature(
        runs=[Handler(PROBE, probe)],
        periodic_tasks=tasks,
        faults=lambda: [disk.fault(core.home)],
        problems=lambda: [*losses.problems(core), *problems()],
    )
