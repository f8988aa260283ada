"""Figures in Prometheus's text format. They come from Redis, so every gateway gives those of all machines."""

import shutil
from collections.abc import Iterator, Mapping

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentd.durable import diagnostics
from agentd.durable.presence import ROLES, Presence
from agentd.durable.schedules import Schedules
from agentd.service.app import App
from agentd.service.status import faults

TOKENS = ("input", "cache_read", "cache_write", "output")


def routes(app: App) -> list[Route]:
    def metrics(_: Request) -> Response:
        return Response("".join(_figures(app)), media_type="text/plain; version=0.0.4")

    return [Route("/metrics", metrics)]


def _figures(app: App) -> Iterator[str]:
    engine = app.engine
    (spent,) = app.models.spending.by("day").values()
    queues = {str(role): diagnostics.queue_length(engine, role) for role in ROLES}
    yield _gauge("healthy", "1 when every role can do its work", int(not faults(app)))
    yield _gauge("processes", "Processes that have lately shown that they can work", Presence(engine).counts(), "role")
    yield _gauge("runs", "Runs on record", app.engine.counts(), "status")
    yield _gauge("queue_length", "Runs not yet picked up", queues, "role")
    yield _gauge("clock_lag_seconds", "How far the clock is behind", diagnostics.clock_lag(engine))
    yield _gauge("schedules", "Schedules and reminders", Schedules(engine).count())
    yield _gauge("approvals", "Questions that wait for the owner", len(app.policy.approvals.pending()))
    yield _gauge("today_model_calls", "Model calls since the owner's midnight", spent.calls)
    yield _gauge("today_tokens", "Their tokens", {kind: getattr(spent, kind) for kind in TOKENS}, "kind")
    yield _gauge("today_dollars", "Their cost", spent.dollars)
    yield _gauge("redis_memory_bytes", "The memory that Redis uses", diagnostics.used_memory(engine))
    yield _gauge("disk_free_bytes", "Free space for the home folder", shutil.disk_usage(app.home.root).free)


def _gauge(name: str, help: str, value: float | Mapping[str, float], label: str = "") -> str:
    samples = (
        {f'{{{label}="{key}"}}': each for key, each in value.items()} if isinstance(value, Mapping) else {"": value}
    )
    head = f"# HELP agentd_{name} {help}.\n# TYPE agentd_{name} gauge\n"
    return head + "".join(f"agentd_{name}{labels} {each}\n" for labels, each in samples.items())
