"""The runs that `agentd doctor` sends through the queues, and what `status` says of held runs and the disk."""

from agentd import disk
from agentd.app import App
from agentd.durable import Context, Kind

PROBE = Kind("probe", quiet=True, attempts=1)


def install(app: App) -> None:
    def probe(ctx: Context) -> object:
        from agentd.service.doctor import surroundings

        return list(surroundings(app, ctx.input["model"])) if ctx.input else []

    def problems() -> list[str]:
        held = app.engine.query("ZCARD", "runs:status:held")
        return [f"Runs held since a restore: {held}. `agentd held` lists them, to release or drop."] if held else []

    app.handle(PROBE, probe)
    app.problems.append(problems)
    app.faults.append(lambda: [full] if (full := disk.fault(app.home)) else [])
