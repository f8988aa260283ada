"""Figures in Prometheus's text format. They come from Redis, so every gateway gives those of all machines."""

import shutil
from collections.abc import Iterator, Mapping
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentd.durable import Role
from agentd.service.app import App
from agentd.web.status import faults

TOKENS = ("input", "cache_read", "cache_write", "output")


def routes(app: App) -> list[Route]:
    def metrics(_: Request) -> Response:
        return Response("".join(_figures(app)), media_type="text/plain; version=0.0.4")

    return [Route("/metrics", metrics)]


def _figures(app: App) -> Iterator[str]:
    query, now, roles = app.engine.query, app.engine.now(), get_args(Role)
    (spent,) = app.models.spending.by("day").values()
    alive = {role: query("ZCOUNT", f"alive:{role}", now, "+inf") for role in roles}
    soonest = query("ZRANGE", "due", 0, 0, "WITHSCORES")
    yield _gauge("healthy", "1 when every role can do its work", int(not faults(app)))
    yield _gauge("processes", "Processes that have lately shown that they can work", alive, "role")
    yield _gauge("runs", "Runs on record", app.engine.counts(), "status")
    yield _gauge("queue_length", "Runs not yet picked up", {role: query("LLEN", role) for role in roles}, "role")
    yield _gauge("clock_lag_seconds", "How far the clock is behind", max(now - float(soonest[1]), 0) if soonest else 0)
    yield _gauge("schedules", "Schedules and reminders", query("HLEN", "schedules"))
    yield _gauge("approvals", "Questions that wait for the owner", len(app.policy.approvals.pending()))
    yield _gauge("today_model_calls", "Model calls since the owner's midnight", spent.calls)
    yield _gauge("today_tokens", "Their tokens", {kind: getattr(spent, kind) for kind in TOKENS}, "kind")
    yield _gauge("today_dollars", "Their cost", spent.dollars)
    yield _gauge("redis_memory_bytes", "The memory that Redis uses", query("INFO", "memory")["used_memory"])
    yield _gauge("disk_free_bytes", "Free space for the home folder", shutil.disk_usage(app.home.root).free)


def _gauge(name: str, help: str, value: float | Mapping[str, float], label: str = "") -> str:
    samples = (
        {f'{{{label}="{key}"}}': each for key, each in value.items()} if isinstance(value, Mapping) else {"": value}
    )
    head = f"# HELP agentd_{name} {help}.\n# TYPE agentd_{name} gauge\n"
    return head + "".join(f"agentd_{name}{labels} {each}\n" for labels, each in samples.items())
