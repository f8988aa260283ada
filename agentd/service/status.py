"""How the daemon is doing, for `/health`, `agentd status` and the console."""

import json
import os
from functools import cache
from importlib import metadata
from typing import Any

from agentd.durable.presence import Presence
from agentd.service.app import App
from agentd.storage import disk
from agentd.storage.files import read_text


def roles(app: App) -> dict[str, bool]:
    """Whether some process of each role has lately shown that it can work, or will be started when it is needed."""
    presence = Presence(app.engine)
    is_up = {role: count > 0 for role, count in presence.counts().items()}
    if not (is_up["sidecar"] or app.settings.redis_url or presence.has_joined("sidecar")):
        is_up["sidecar"] = is_up["gateway"]  # which asks for it
    return is_up


def faults(app: App) -> list[str]:
    down = [f"No {role} is running." for role, up in roles(app).items() if not up]
    return down + app.features.faults()


def status(app: App) -> dict[str, Any]:
    found = faults(app)
    return {
        "healthy": not found,
        "pid": os.getpid() if app.settings.redis_url else int(read_text(app.home.pid) or os.getpid()),
        "version": _version(),
        "model": app.settings.model,
        "url": json.loads(read_text(app.home.address) or "{}").get("url"),
        "roles": roles(app),
        "runs": app.engine.counts(),
        "folders": [str(folder) for folder in (app.home.workspace, *app.policy.folders())],
        "problems": found + app.features.problems(),
        "details": app.features.details(),
    }


def redis_fault(app: App, error: Exception) -> str:
    return disk.fault(app.home) or f"Redis is not answering ({error})."


@cache
def _version() -> str:
    return metadata.version("agentd")
