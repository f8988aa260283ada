"""The runs that `agentd doctor` sends through the queues, and what `status` says of held runs and of storage."""

from functools import partial

from agentd.durable import Context, Handler, Kind, untyped
from agentd.loop.core import Core
from agentd.loop.feature import Feature, PeriodicTask
from agentd.service.repair import checksums, losses
from agentd.storage import disk

PROBE = Kind("probe", quiet=True, attempts=1)


def feature(core: Core) -> Feature:
    def probe(ctx: Context) -> object:
        from agentd.service.doctor import surroundings

        return list(surroundings(core, ctx.input["model"])) if ctx.input else []

    def problems() -> list[str]:
        held = core.engine.query("ZCARD", "runs:status:held")
        return [f"Runs held for your decision: {held}. `agentd held` lists them, to release or drop."] if held else []

    tasks = [PeriodicTask(30, partial(losses.announce, core))]
    if not core.settings.redis_url:
        tasks.append(PeriodicTask(30, partial(checksums.update, core.home)))
    return Feature(
        runs=[Handler(PROBE, untyped(probe))],
        periodic_tasks=tasks,
        faults=lambda: [disk.fault(core.home)],
        problems=lambda: [*losses.problems(core), *problems()],
    )
