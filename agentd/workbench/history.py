"""Commits each change to functions, skills and memory, whoever made it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentd.durable import Context
from agentd.errors import UserError, explain
from agentd.loop.feature import TurnHooks
from agentd.safety.access import Access
from agentd.safety.boundary import PROTECTED_PATHS
from agentd.safety.history import History

DEBOUNCE_SECONDS = 0.5
RESCAN_SECONDS = 600  # for what sends no event
SHARED_RESCAN_SECONDS = 10  # an edit from another machine sends none
log = logging.getLogger(__name__)


class HistoryRecorder(TurnHooks):
    def __init__(self, history: History, rescan: float = RESCAN_SECONDS) -> None:
        self.rescan = rescan
        self.history = history
        self.workspace = history.home.workspace
        self.trouble = ""

    @contextmanager
    def around_change(self, ctx: Context, access: Access, path: Path | None) -> Iterator[None]:
        """A command only leaves its name for the watcher. A save is committed last, once a function is already live."""
        if path is None:
            with self.history.claim(ctx.run.id, "Changed while a command ran"):
                yield
        elif any(path.is_relative_to(self.workspace / name) for name in PROTECTED_PATHS):
            message = f"Save {path.relative_to(self.workspace)}"
            if path.exists():
                with self._reporting():
                    self.history.settle(path)  # the version that is about to go may be only a moment old
            with self.history.claim(ctx.run.id, message, path):
                yield
            with self._reporting():
                self.history.commit(message, ctx.run.id, [path])
        else:
            yield

    def watch(self) -> None:
        """Sleeps until the kernel reports a change."""
        from agentd.storage.watch import watch

        workspace, packed = self.workspace, 0.0

        def is_tracked(path: Path) -> bool:
            return workspace not in (path, path.parent) or path.name in PROTECTED_PATHS

        # Not the whole workspace, which may hold projects of any size.
        folders = {workspace: False} | {workspace / name: True for name in PROTECTED_PATHS if "." not in name}
        for _ in watch(folders, is_tracked, DEBOUNCE_SECONDS, self.rescan):
            with self._reporting():
                self.history.settle()
                if time.time() - packed > 86400:
                    packed = time.time()
                    self.history.pack()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """A history that fails stops no work: the change is recorded once it can be."""
        try:
            yield
            self.trouble = ""
        except (UserError, OSError) as error:
            self.trouble = f"Changes to functions, skills and memory are not being recorded. {explain(error)}"
            log.warning("%s", self.trouble)
