"""Commits each change to functions, skills and memory, whoever made it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from agentd.durable import Context
from agentd.errors import UserError, explain
from agentd.loop.feature import TurnHooks
from agentd.safety.boundary import PROTECTED_PATHS
from agentd.safety.history import History

GATHER_SECONDS = 0.5  # an editor's save is several events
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
    def around_change(self, ctx: Context, path: Path | None) -> Iterator[None]:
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

    def watch(self) -> NoReturn:
        """Sleeps until the kernel reports a change."""
        from watchdog import events
        from watchdog.observers import Observer
        from watchdog.observers.api import ObservedWatch

        stirred, workspace = threading.Event(), self.workspace

        class Stir(events.FileSystemEventHandler):
            def dispatch(self, event: events.FileSystemEvent) -> None:
                paths = (Path(str(path)) for path in (event.src_path, event.dest_path) if path)
                if any(workspace not in (path, path.parent) or path.name in PROTECTED_PATHS for path in paths):
                    stirred.set()

        writes: list[type[events.FileSystemEvent]] = [events.FileModifiedEvent, events.FileCreatedEvent]
        writes += [events.FileMovedEvent, events.FileDeletedEvent]
        writes += [events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent]
        # Not the whole workspace, which may hold projects of any size.
        folders = [workspace, *(workspace / name for name in PROTECTED_PATHS if "." not in name)]
        watches: dict[Path, tuple[int, ObservedWatch]] = {}
        observer, packed = Observer(), 0.0
        observer.start()
        while True:
            stirred.clear()
            for folder in folders:
                with suppress(OSError):  # not there yet, or the kernel has no watches left
                    inode = folder.lstat().st_ino
                    living = {emitter.watch for emitter in observer.emitters if emitter.is_alive()}
                    if (old := watches.get(folder)) and old[0] == inode and old[1] in living:
                        continue
                    if old:
                        observer.unschedule(watches.pop(folder)[1])
                    if not folder.is_symlink():
                        deep = folder != workspace
                        watch = observer.schedule(Stir(), str(folder), recursive=deep, event_filter=writes)
                        watches[folder] = inode, watch
            with self._reporting():
                self.history.settle()
                if time.time() - packed > 86400:
                    packed = time.time()
                    self.history.pack()
            stirred.wait(self.rescan)
            time.sleep(GATHER_SECONDS)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """A history that fails stops no work: the change is recorded once it can be."""
        try:
            yield
            self.trouble = ""
        except (UserError, OSError) as error:
            self.trouble = f"Changes to functions, skills and memory are not being recorded. {explain(error)}"
            log.warning("%s", self.trouble)
