"""Which paths have changed since the last look, so that an unchanged folder of any size costs nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from agentd.safety.inotify import CONTENT_EVENTS, ENTRY_EVENTS, MAX_WATCHES, OVERFLOW, REMOVED, SELF_EVENTS, Inotify
from agentd.workbench.undo.models import is_within

REMOTE = ("nfs", "cifs", "smb", "fuse", "9p", "virtiofs", "ceph", "vboxsf")  # changes made elsewhere send no event
MAX_REPEATED = 100  # an environment of packages can hold tens of thousands of hard links


class Watcher:
    def __init__(self) -> None:
        self._inotify = Inotify()
        self._folders: dict[int, str] = {}
        self._changed: set[str] = set()
        self._roots: dict[str, object] = {}  # those that are watched throughout
        self._unwalked: dict[str, list[str]] = {}  # for each root, the folders that its first walk has yet to reach

    def __del__(self) -> None:
        self._inotify.close()

    def has_walked(self, root: str) -> bool:
        return self._unwalked.get(root) == []

    def first_walk(self, root: str, identity: object) -> list[str]:
        """The folders that are left, for the caller to work off. Whatever it leaves in the list, `take` returns."""
        if root not in self._unwalked:
            self._unwalked[root] = self.take(root, identity)
        return self._unwalked[root]

    def take(self, root: str, identity: object) -> list[str]:
        """The paths to look at again, with all below them. It is the root itself if its `identity` is new."""
        self._read_events()
        changed = {path for path in self._changed if is_within(path, root)}
        self._changed -= changed
        changed.update(self._unwalked.get(root, ()))
        self._unwalked[root] = []
        if self._roots.get(root) != identity:
            self._roots[root] = None if _is_remote(root) else identity
            return [root]
        return sorted(path for path in changed if changed.isdisjoint(map(str, Path(path).parents)))

    def look_again(self, path: str) -> None:
        """Have the next `take` return it."""
        if len(self._changed) < MAX_REPEATED:
            self._changed.add(path)

    def add(self, folder: str, descriptor: int) -> None:
        """Call it before listing the folder. A root with a folder that cannot be watched is walked each time."""
        mask = ENTRY_EVENTS | SELF_EVENTS | CONTENT_EVENTS
        watch = self._inotify.add(f"/proc/self/fd/{descriptor}", mask)
        if watch >= 0 and (watch in self._folders or len(self._folders) < MAX_WATCHES):
            self._folders[watch] = folder
        else:
            self._inotify.remove(watch)
            self._roots = {root: each for root, each in self._roots.items() if not is_within(folder, root)}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """If the block fails, the changes that it took are lost, so everything is walked again."""
        try:
            yield
        except BaseException:
            self._roots.clear()
            raise

    def _read_events(self) -> None:
        for watch, mask, name in self._inotify.events():
            if mask & OVERFLOW:
                self._roots.clear()
            elif folder := self._folders.get(watch):
                self._changed.add(f"{folder}/{name}" if name else folder)
            if mask & REMOVED:
                self._folders.pop(watch, None)


@lru_cache(2)
def watcher_of(pid: int, store: Path) -> Watcher:
    """A user may have few inotify instances, and a forked child must not take its parent's events."""
    return Watcher()


def _is_remote(root: str) -> bool:
    table = map(str.split, os.fsdecode(Path("/proc/self/mounts").read_bytes()).splitlines())
    mounts = (row[1].replace(r"\040", " ") for row in table if row[2].startswith(REMOTE))
    return any(is_within(root, mount) or is_within(mount, root) for mount in mounts)
