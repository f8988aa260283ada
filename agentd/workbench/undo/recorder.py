"""Looks at the files before and after each save and command, and decides whose each change is.

Work in progress holds a claim, which is a locked file. A change that no claim covers is the owner's. A claim that is
found unlocked was left by a process that died, and whoever finds it records its changes.
"""

import fcntl
import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agentd.errors import DiskFull, UserError, explain
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.safety.policy import Policy
from agentd.workbench.undo.models import Area, Change, Turn, is_within
from agentd.workbench.undo.scanner import Scanner, statuses
from agentd.workbench.undo.store import UndoStore
from agentd.workbench.undo.watcher import Watcher, watcher_of

MAX_FILES = 200_000  # in one opened folder
REMEASURE_SECONDS = 600
MAX_QUICK_FILES = 2000  # a smaller folder is measured again at each use
CRASH_SECONDS = 120  # how long a command whose end nobody saw is taken to have run
NO_ROOM = "there is no room for a copy of it (`undo.max_mb`, or the disk)"
CONCURRENT = "other work was running when it changed"
LATE = "it changed after the turn had ended, so the change may be yours"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    turn: Turn
    area: Area
    paths: list[str]  # for a save: the file and the folders above it. Empty for a command
    file: Path
    started: float
    is_dead: bool = False

    def covers(self, path: str) -> bool:
        return path in self.paths if self.paths else any(is_within(path, root) for root in self.area.roots)


def area_of(boundary: Boundary) -> Area:
    writable = (path for path, right in boundary.rights.items() if right == "write")
    roots = [str(path) for path in writable if boundary.right(path.parent) != "write"]
    rights = boundary.rights.items()
    closed = (path for path, right in rights if right != "write" and path.parent != boundary.workspace)
    return Area(roots, frozenset(map(str, closed)))


class Recorder:
    def __init__(self, store: UndoStore, policy: Policy) -> None:
        self.store = store
        self.engine = policy.engine
        self.workspace = str(policy.home.workspace)
        self.inbox = str(policy.home.inbox)

    @contextmanager
    def recording(self, turn: Turn, area: Area, path: Path | None) -> Iterator[None]:
        """What is there now is on disk in the store before the block begins."""
        above = [str(each) for each in (*reversed(path.parents), path)] if path else []
        paths = [each for each in above if any(is_within(each, root) for root in area.roots)]
        if not paths:
            self.prepare(area)
        claim = Claim(turn, area, paths, self.store.folder / f"{os.urandom(8).hex()}.claim", time.time())
        with self.store.locked():
            if full := self.catch_up(area, paths):
                self.store.db.commit()
                raise DiskFull(f"Not done, since undo cannot cover {full[0]}: {NO_ROOM}. Try again to ask the owner.")
            self.store.db.commit()
            claim.file.write_text(json.dumps([turn.model_dump(), area.roots, list(area.closed), paths]))
            file = claim.file.open()
            fcntl.flock(file, fcntl.LOCK_EX)
        with file:
            try:
                yield
            finally:
                try:
                    with self.store.locked():
                        self.catch_up(area, paths, ending=claim)
                        self.store.db.commit()
                        claim.file.unlink(missing_ok=True)
                except (UserError, OSError) as error:  # the claim stays, and is dealt with as after a crash
                    log.warning("The changes of run %s are not recorded yet. %s", turn.id, explain(error))

    def prepare(self, area: Area) -> None:
        """Copy and watch the folders that this process has not met yet, so that a command need not wait for that.

        It can take long, so it frees the store between slices.
        """
        watcher = watcher_of(os.getpid(), self.store.folder)
        for root in area.roots:
            while not watcher.has_walked(root) and self._walk_slice(area, root, watcher):
                self.store.give_way()

    def _walk_slice(self, area: Area, root: str, watcher: Watcher) -> bool:
        """Returns whether there is more to do."""
        with self.store.locked(), watcher.reading():
            self.catch_up()
            if root in self.refusals(area):
                return False
            scanner, deadline = self.scanner(self.claims()), time.monotonic() + self.store.slice_seconds
            scanner.closed, scanner.watcher = area.closed, watcher
            waiting = watcher.first_walk(root, self._identity(root))
            while waiting:
                for folder in scanner.start(waiting.pop()):
                    waiting += scanner.look_into(folder)
                if scanner.lacks_room:  # give up: the scan before a command walks it again, and reports that
                    waiting[:] = [root]
                    return False
                if time.monotonic() > deadline:
                    break
            self.store.db.commit()
            return bool(waiting)

    def _identity(self, root: str) -> object:
        """It changes when the folder is replaced, or when the store no longer knows what it holds."""
        return _inode(root), self.store.roots()[root]

    def catch_up(
        self, area: Area | None = None, paths: list[str] | None = None, ending: Claim | None = None
    ) -> list[str]:
        """Record what has changed at `paths`, or else in `area`. Returns the roots that there was no room for."""
        claims = self.claims()
        for dead in (claim for claim in claims if claim.is_dead):
            self._scan(dead.area, dead.paths, claims, None)
            self.store.db.commit()
            dead.file.unlink()
        return self._scan(area, paths or [], [each for each in claims if not each.is_dead], ending) if area else []

    def scanner(self, claims: list[Claim], ending: Claim | None = None) -> Scanner:
        ends: dict[str, float] = {}
        saved: set[str] = set()

        def end_of(claim: Claim) -> float:
            if claim.turn.id not in ends:
                run = self.engine.get(claim.turn.id)
                ends[claim.turn.id] = (run.finished or float("inf")) if run else 0
            return min(ends[claim.turn.id], claim.started + CRASH_SECONDS) if claim.is_dead else ends[claim.turn.id]

        def record(change: Change) -> None:
            if self._is_made_by_sandbox(change):
                return
            covering = [claim for claim in claims if claim.covers(change.path)]
            authors, doubt = [claim for claim in covering if claim.paths], ""
            if not authors and covering and not self._is_attachment(change):
                at = _changed_at(change.path)
                authors = [claim for claim in covering if at <= end_of(claim)]
                if not authors and not self._is_note(change):
                    authors, doubt = covering, LATE
            turns = {claim.turn.id: claim.turn for claim in authors}
            if len(turns) > 1 or (self._is_note(change) and not any(claim.paths for claim in authors)):
                doubt = doubt or CONCURRENT
            for turn in turns.values():
                if turn.id not in saved and (doubt != LATE or not self.store.turn(turn.id)):
                    self.store.save_turn(turn.model_copy(update={"at": time.time()}))
                    saved.add(turn.id)
                self.store.add_change(turn.id, change._replace(doubt=doubt))

        others = (claim for claim in claims if not claim.paths and not (ending and claim.file == ending.file))
        return Scanner(self.store, record, unchecked=any(others))

    def _scan(self, area: Area, paths: list[str], claims: list[Claim], ending: Claim | None) -> list[str]:
        scanner, full = self.scanner(claims, ending), []
        scanner.closed, scanner.watcher = area.closed, watcher_of(os.getpid(), self.store.folder)
        refusals = self.refusals(area)
        with scanner.watcher.reading():
            for root in (root for root in area.roots if root not in refusals):
                scanner.lacks_room = False
                if paths:
                    for path in (path for path in paths if is_within(path, root)):
                        scanner.look(path)
                else:
                    for path in scanner.watcher.take(root, self._identity(root)):
                        scanner.walk(path)
                    if ending and not scanner.unchecked:
                        self.store.mark_checked(root)
                if scanner.lacks_room:
                    self.store.set_root(root, NO_ROOM)
                    full.append(root)
            self.store.db.commit()
        return full

    def refusals(self, area: Area, again: bool = False) -> dict[str, str]:
        """The roots that undo does not cover, each with the reason."""
        known = self.store.roots()
        for root in area.roots:
            why, measured = known.get(root, ("not measured", 0))
            if why and (again or measured < time.time() - REMEASURE_SECONDS or self._is_small(root, area.closed)):
                self.store.set_root(root, self._measure(root, area.closed))
                known = self.store.roots()
        return {root: known[root][0] for root in area.roots if known[root][0]}

    def _is_small(self, root: str, closed: frozenset[str]) -> bool:
        """A quick look, so that the questions end as soon as a huge file is deleted or the disk is cleared."""
        sizes = [status.st_size for status in islice(statuses(root, closed), MAX_QUICK_FILES)]
        return len(sizes) < MAX_QUICK_FILES and sum(sizes) <= min(self.store.room(), self.store.max_bytes // 2)

    def _measure(self, root: str, closed: frozenset[str]) -> str:
        size, most = 0, self.store.max_bytes // 2
        for count, status in enumerate(statuses(root, closed), 1):
            size += status.st_size
            if count > MAX_FILES:
                return f"it holds more than {MAX_FILES:,} files"
            if size > most:
                return f"it holds more than {most / 10**6:,g} MB, which is half of `undo.max_mb`"
        freeable = self.store.used() - self.store.size_below("")  # copies that only earlier turns need
        return NO_ROOM if size - self.store.size_below(root) > self.store.room() + freeable else ""

    def claims(self) -> list[Claim]:
        found = []
        for path in self.store.folder.glob("*.claim"):
            with path.open() as file:
                is_dead = False
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    is_dead = True
                try:
                    turn, roots, closed, paths = json.load(file)
                except ValueError:  # cut short, so its work never began
                    path.unlink()
                    continue
            found.append(
                Claim(Turn(**turn), Area(roots, frozenset(closed)), paths, path, path.stat().st_mtime, is_dead)
            )
        return found

    def _is_made_by_sandbox(self, change: Change) -> bool:
        """A sandbox makes the standing folders that are missing, to mount them read-only."""
        folder, name = os.path.split(change.path)
        is_new_folder = not change.before and bool(change.after and change.after.kind == "folder")
        return is_new_folder and folder == self.workspace and name in PROTECTED_PATHS

    def _is_attachment(self, change: Change) -> bool:
        return not change.before and is_within(change.path, self.inbox)

    def _is_note(self, change: Change) -> bool:
        """Whether it is in the memory, which the daemon writes at any time."""
        return any(is_within(change.path, f"{self.workspace}/{name}") for name in ("memory", "MEMORY.md"))


def _changed_at(path: str) -> float:
    """For what is gone, the time of the nearest folder above it."""
    for each in (Path(path), *Path(path).parents):
        with suppress(OSError):
            return each.lstat().st_ctime
    return time.time()


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_ino
    return None
