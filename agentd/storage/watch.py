"""Reports changes to the files in some folders, even when a folder is created late or replaced."""

import logging
import os
import queue
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

# Opening and reading a file have events too, which are left out.
WRITES = (
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
)
log = logging.getLogger(__name__)


def watch(
    folders: Mapping[Path, bool], accept: Callable[[Path], bool], debounce: float, timeout: float, polling: bool = False
) -> Generator[set[Path] | None]:
    """Yield the accepted paths of each burst of changes, or an empty set after `timeout` seconds without any.

    Yield None when anything may have changed: at the start, and when a folder has come, gone or been replaced.
    `folders` says of each whether to watch its subfolders too. `polling` also sees what another machine changes.
    """
    changes = _Changes(accept)
    watches = [_FolderWatch(folder, recursive, changes, polling) for folder, recursive in folders.items()]
    try:
        stale = watches
        while True:
            for each in stale:
                each.restart()
            yield None if stale else changes.take(debounce, timeout)
            stale = [each for each in watches if each.is_stale()]
    finally:
        for each in watches:
            each.stop()


class _Changes(events.FileSystemEventHandler):
    def __init__(self, accept: Callable[[Path], bool]) -> None:
        self.accept = accept
        self.paths = queue.SimpleQueue[Path]()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for name in filter(None, (event.src_path, event.dest_path)):
            path = Path(os.fsdecode(name))
            if self.accept(path):
                self.paths.put(path)

    def take(self, debounce: float, timeout: float) -> set[Path]:
        try:
            first = self.paths.get(timeout=timeout)
        except queue.Empty:
            return set()
        time.sleep(debounce)  # an editor's save is several events
        return {first, *(self.paths.get() for _ in range(self.paths.qsize()))}


class _FolderWatch:
    def __init__(self, folder: Path, recursive: bool, changes: _Changes, polling: bool) -> None:
        self.folder = folder
        self.recursive = recursive
        self.changes = changes
        self.polling = polling
        self.descriptor: int | None = None  # kept open, so that a new folder cannot get the same inode number
        self.observer: BaseObserver | None = None

    def is_stale(self) -> bool:
        if self.descriptor is None or self.observer is None:
            return self._can_watch()
        with suppress(OSError):
            is_same = os.path.samestat(self.folder.stat(), os.fstat(self.descriptor))
            return not (is_same and all(emitter.is_alive() for emitter in self.observer.emitters))
        return True

    def restart(self) -> None:
        self.stop()
        if self._can_watch():
            with suppress(FileNotFoundError):  # deleted just now
                self.descriptor = os.open(self.folder, os.O_PATH)
                self.observer = self._observe(self.polling)

    def stop(self) -> None:
        if self.observer:
            self.observer.stop()
        if self.descriptor is not None:
            os.close(self.descriptor)
        self.observer = self.descriptor = None

    def _can_watch(self) -> bool:
        """A link could lead to a tree of any size."""
        is_readable = self.folder.is_dir() and os.access(self.folder, os.R_OK | os.X_OK)
        return is_readable and not (self.recursive and self.folder.is_symlink())

    def _observe(self, polling: bool) -> BaseObserver:
        observer = PollingObserver() if polling else Observer()
        observer.schedule(self.changes, str(self.folder), recursive=self.recursive, event_filter=list(WRITES))
        try:
            observer.start()
        except OSError as error:
            if polling:
                raise
            log.warning("Polling %s, since it cannot be watched: %s", self.folder, error)
            return self._observe(polling=True)
        return observer
