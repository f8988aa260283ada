"""Sees writes, renames and deletions in the functions folder."""

import logging
import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

from agentd.sidecar.deploying import Deployer
from agentd.sidecar.versions import is_source

# Reading a file has events too.
CHANGES = [events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent]
DEBOUNCE, RECHECK = 0.05, 2
log = logging.getLogger(__name__)


class Changes(events.FileSystemEventHandler):
    def __init__(self) -> None:
        self.names = queue.SimpleQueue[str]()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in (event.src_path, event.dest_path):
            if is_source(name := Path(os.fsdecode(path)).name):
                self.names.put(name)

    def take(self) -> set[str]:
        """What changed in one burst, such as an editor's rename and write."""
        try:
            first = self.names.get(timeout=RECHECK)
        except queue.Empty:
            return set()
        time.sleep(DEBOUNCE)
        return {first, *(self.names.get() for _ in range(self.names.qsize()))}


def watch(deployer: Deployer, polling: bool) -> None:
    """For ever. A shared home is polled, since a change made on another machine has no event on this one."""
    while True:
        _watch_folder(deployer, deployer.versions.folder, polling)


def _watch_folder(deployer: Deployer, folder: Path, polling: bool) -> None:
    """Until the folder is replaced. Syncs run beside one another, so that a hanging import holds up nothing."""
    folder.mkdir(exist_ok=True)
    held, changes, pool = os.open(folder, os.O_PATH), Changes(), ThreadPoolExecutor(8)
    observer = _observe(folder, changes, PollingObserver if polling else Observer)
    try:
        syncs: list[Future[list[str]]] = [pool.submit(deployer.sync, None, True)]
        # While it is held open, no new folder can have its number.
        while folder.exists() and os.path.samestat(folder.stat(), os.fstat(held)):
            if names := changes.take():
                syncs.append(pool.submit(deployer.sync, names))
            for sync in [sync for sync in syncs if sync.done()]:
                syncs.remove(sync)
                sync.result()  # an error starts this service again, which looks at every file
    finally:
        observer.stop()
        pool.shutdown(wait=False)
        os.close(held)


def _observe(folder: Path, changes: Changes, make: Callable[[], BaseObserver]) -> BaseObserver:
    observer = make()
    observer.schedule(changes, str(folder), event_filter=list(CHANGES))
    try:
        observer.start()
    except OSError as error:
        if make is PollingObserver:
            raise
        log.warning("Polling %s, since it cannot be watched: %s", folder, error)
        return _observe(folder, changes, PollingObserver)
    return observer
