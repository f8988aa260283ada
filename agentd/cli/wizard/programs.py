"""Installs the programs that the daemon runs."""

from agentd.cli.packages import install
from agentd.service import build
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    settings = build.load_settings(home)
    needed = {"redis-server": not settings.redis_url, "bubblewrap": settings.sandbox == "on"}
    install(*(package for package, is_needed in needed.items() if is_needed))
