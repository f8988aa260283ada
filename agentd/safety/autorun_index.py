"""Finds the files of `autorun` in folders of any size. After one walk, it lists only the folders that changed."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from agentd.safety import autorun
from agentd.safety.inotify import ENTRY_EVENTS, MAX_WATCHES, ONLY_REAL_FOLDERS, OVERFLOW, SELF_EVENTS, Inotify


class AutorunIndex:
    """Not safe for threads: its caller holds a lock."""

    def __init__(self) -> None:
        self._inotify = Inotify()
        self._children: dict[str, dict[str, int]] = {}  # each known folder's subfolders, with their inodes
        self._found: dict[str, list[str]] = {}
        self._watched: dict[int, set[str]] = {}
        self._watch_of: dict[str, int] = {}
        self._unwatched: dict[str, int | None] = {}  # these are checked by their time of change
        self._roots: dict[str, int | None] = {}

    def find(self, roots: Iterable[Path]) -> list[Path]:
        inodes = {str(root): _inode(root) for root in roots}
        waiting = self._changed()
        for root, inode in inodes.items():
            if root not in self._children or self._roots.get(root) != inode:
                self._forget(root)
                waiting.add(root)
        self._roots |= inodes
        for changed in sorted(waiting):  # parents first, which drops what has moved away
            stack = [changed] if changed in self._children or changed in inodes else []
            while stack:
                stack += self._list(stack.pop())
        inside = tuple(f"{root}/" for root in inodes)
        return [Path(at, name) for at, names in self._found.items() if f"{at}/".startswith(inside) for name in names]

    def _changed(self) -> set[str]:
        changed = {folder for folder, stamp in self._unwatched.items() if not stamp or stamp != _stamp(folder)}
        for watch, mask, _ in self._inotify.events():
            changed.update(self._children if mask & OVERFLOW else self._watched.get(watch, ()))
        return changed

    def _list(self, folder: str) -> list[str]:
        """Read one folder, and return its new subfolders."""
        with suppress(OSError):
            if not os.access(folder, os.R_OK | os.X_OK) and not Path(folder).is_symlink():
                Path(folder).chmod(Path(folder).stat().st_mode | 0o500)  # or a command could hide a repository in it
        self._watch(folder)
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError:
            entries = {}
        found = autorun.among(folder, entries)
        children = {name: entry.inode() for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)}
        found += [name for name in entries if name.lower() == ".git" and name not in children]
        found += [name for name in autorun.NESTED if name in entries and entries[name].is_symlink()]
        children = {f"{folder}/{name}": inode for name, inode in children.items() if name not in found}
        for child, inode in self._children.get(folder, {}).items():
            if children.get(child) != inode:
                self._forget(child)
        self._children[folder] = children
        self._found.pop(folder, None)
        if found:
            self._found[folder] = found
        return [child for child in children if child not in self._children]

    def _watch(self, folder: str) -> None:
        mask, watch = ENTRY_EVENTS | SELF_EVENTS | ONLY_REAL_FOLDERS, -1
        if len(self._watched) < MAX_WATCHES or folder in self._watch_of:
            watch = self._inotify.add(folder, mask)
        if watch != self._watch_of.get(folder):
            self._unwatch(folder)
        if watch < 0:
            self._unwatched[folder] = _stamp(folder)
        else:
            self._watch_of[folder] = watch
            self._watched.setdefault(watch, set()).add(folder)

    def _unwatch(self, folder: str) -> None:
        self._unwatched.pop(folder, None)
        if watch := self._watch_of.pop(folder, None):
            self._watched[watch].remove(folder)
            if not self._watched[watch]:
                del self._watched[watch]
                self._inotify.remove(watch)

    def _forget(self, folder: str) -> None:
        stack = [folder]
        while stack:
            folder = stack.pop()
            stack += self._children.pop(folder, ())
            self._found.pop(folder, None)
            self._unwatch(folder)


@cache
def of_process(pid: int) -> AutorunIndex:
    """One for each process: a user may have few inotify instances, and a forked child must not take our events."""
    return AutorunIndex()


def _inode(path: Path) -> int | None:
    try:
        return path.lstat().st_ino
    except OSError:
        return None


def _stamp(folder: str) -> int | None:
    """None if it changed so lately that it could change again under the same time."""
    try:
        changed = os.lstat(folder).st_ctime_ns
    except OSError:
        return None
    return changed if changed < time.time_ns() - 2 * 10**9 else None
