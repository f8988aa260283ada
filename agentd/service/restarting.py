"""Restarts a role when a changed setting needs it, at a moment when no work is running."""

import logging
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from agentd.service.app import App

IDLE_TIMEOUT = 600  # after this long, work that is still running is handed back and resumed
log = logging.getLogger(__name__)


class Restarter:
    def __init__(self, app: App, restart: Callable[[], object]) -> None:
        self.app = app
        self.restart = restart
        self._since: float | None = None

    def check(self) -> None:
        """Called with each heartbeat."""
        self.app.configuration.refresh()
        if not self.app.configuration.needs_restart:
            return
        self._since = self._since or time.monotonic()
        if not self.app.engine.counts()["running"] or time.monotonic() - self._since > IDLE_TIMEOUT:
            log.info("Restarting to apply a setting")
            self.restart()


def start_again(environment: dict[str, str]) -> NoReturn:
    """Under the same process id, so that systemd, or whatever started the process, sees no exit."""
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
