"""The runs that `agentd doctor` sends through the queues, and what `status` says of held runs and of storage."""

from functools import partial

from agentd.durable import Context, Kind
from agentd.loop.core import App
from agentd.service import checksums, losses
from agentd.storage import disk

PROBE = Kind("probe", quiet=True, attempts=1)


def install(app: App) -> None:
    def probe(ctx: Context) -> object:
        from agentd.service.doctor import surroundings

        return list(surroundings(app, ctx.input["model"])) if ctx.input else []

    def problems() -> list[str]:
        held = app.engine.query("ZCARD", "runs:status:held")
        return [f"Runs held for your decision: {held}. `agentd held` lists them, to release or drop."] if held else []

    app.handle(PROBE, probe)
    app.problems += [partial(losses.problems, app), problems]
    app.chores.append((30, partial(losses.announce, app)))
    if not app.settings.redis_url:
        app.chores.append((30, partial(checksums.update, app.home)))
    app.faults.append(lambda: [full] if (full := disk.fault(app.home)) else [])
