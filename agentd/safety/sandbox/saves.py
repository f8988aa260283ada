"""Tells an editor's save from one that a command had a hand in.

The kernel does not say who changed a file, and a command can write wherever the editor puts its draft. So a new file
counts as the editor's only if it came the way that editors save, had one writer, and cannot have had a second name.
"""

import os
import time
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from agentd.safety.fanotify import Fanotify
from agentd.safety.inotify import CLOSED, CREATED, ENTRY_EVENTS, IS_FOLDER, MOVED_FROM, MOVED_TO, OVERFLOW, Inotify

KEEP_SECONDS = 10  # an older draft is in doubt
MAX_EVENTS = 20_000
CLOCK_TICK = 0.02  # a file's times come from a coarse clock


class Event(NamedTuple):
    number: int
    after: float  # it happened after this time
    mask: int
    cookie: int  # the same for both halves of a rename
    name: str


class SaveLog:
    """The latest changes directly in one folder. Not safe for threads: its caller holds a lock."""

    def __init__(self) -> None:
        self.inotify, self._fanotify = Inotify(), Fanotify()
        self.count = 0
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._read_at = time.time()

    def add(self, folder: Path) -> None:
        self._fanotify.add(folder)
        self.inotify.add(str(folder), ENTRY_EVENTS | CLOSED)

    def read(self) -> None:
        after, self._read_at = self._read_at, time.time()
        closed = [(mask, 0, handle) for mask, handle in self._fanotify.events()]
        for mask, cookie, name in [*(event[1:] for event in self.inotify.events_with_cookies()), *closed]:
            self._events.append(Event(self.count, after, mask, cookie, name))
            self.count += 1

    def prune(self) -> None:
        while self._events and self._events[0].after < self._read_at - KEEP_SECONDS:
            self._events.popleft()

    def close(self) -> None:
        self.inotify.close()
        self._fanotify.close()

    def is_one_save(self, path: Path, since: int, read_only: Collection[Path]) -> bool:
        """Whether one save made the file, after `count` was `since`. Nothing may have it open for writing any more."""
        self.read()
        events = [event for event in self._events if event.number >= since]
        if len(events) == MAX_EVENTS or any(event.mask & OVERFLOW for event in events):
            return False
        if not (created := _creation(events, path.name)):
            return False
        handle = self._fanotify.handle(path)
        if sum(event.name == handle for event in events) > 1 or path.lstat().st_nlink > 1:
            return False
        # A write through a hard link in another folder sends no event here, but the link changes that folder.
        if _has_changed_subfolder(path.parent, created.after - CLOCK_TICK, read_only):
            return False
        self.read()
        return not any(event.mask & (IS_FOLDER | OVERFLOW) for event in self._events if event.number > created.number)


def _creation(events: list[Event], name: str) -> Event | None:
    """Of the file, if it was written once: as a draft that was renamed, or after the old one became a backup."""

    def history(name: str) -> list[Event]:
        return [event for event in events if event.name == name]

    def other_name(half: Event) -> str:
        return next((event.name for event in events if event.cookie == half.cookie and event is not half), "")

    steps = history(name)
    while steps and steps[0].mask == CLOSED:  # saves in place, while the old file was still read-only to commands
        del steps[0]
    if steps and steps[0].mask == MOVED_FROM and other_name(steps[0]).endswith("~"):
        del steps[0]
    if steps and steps[0].mask == MOVED_TO:
        steps = history(other_name(steps[0])) + steps
    masks = [event.mask for event in steps]
    usual = [CREATED, CLOSED], [CREATED, CLOSED, MOVED_FROM, MOVED_TO], [CREATED, MOVED_FROM, MOVED_TO, CLOSED]
    return steps[0] if masks in usual else None


def _has_changed_subfolder(root: Path, since: float, skipped: Collection[Path]) -> bool:
    waiting = [root]
    try:
        while waiting:
            folder = waiting.pop()
            inside = [Path(entry) for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)]
            waiting += [each for each in inside if each not in skipped]
            if folder != root and folder.lstat().st_ctime >= since:  # after listing it, so that no move hides one
                return True
    except OSError:
        return True
    return False
