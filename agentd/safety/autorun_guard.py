"""Keeps commands, functions and the file tools from changing what the owner's other programs run unasked.

Folders such as `.vscode` that exist already are mounted read-only. A mount cannot guard a file that does not exist
yet, or git's config, which git must replace. Those are compared with a snapshot, while the work runs and when it ends.
The snapshot is a locked file, so whoever finds it unlocked finishes the check for a worker that was killed.
"""

import fcntl
import json
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from redis import RedisError

from agentd.safety import autorun, autorun_index
from agentd.safety.boundary import Boundary, Right
from agentd.safety.set_aside import TOO_LARGE, Change, SetAside, Version, put_version, read_version
from agentd.storage.home import Home

CHECK_INTERVAL = 0.5
MAX_MOUNTS = 16  # each slows the sandbox's start. Further folders are compared like the files
MAX_NAMED = 8
MAX_PLANTINGS = 3
# What is mounted read-only. A mount lets the owner edit meanwhile, but keeps a project from being moved or deleted.
Mounting = Literal["nothing", "least", "folders", "files too"]
log = logging.getLogger(__name__)
_index_lock = threading.Lock()


@dataclass
class Snapshot:
    rights: dict[Path, Right]
    taken: float
    files: dict[Path, Version] = field(default_factory=dict)
    folders: dict[Path, int] = field(default_factory=dict)  # the inodes of those that hold the files, to follow a move
    linked: list[Path] = field(default_factory=list)  # guarded only because a guarded file points to them
    pinned: dict[Path, int] = field(default_factory=dict)  # the inodes of files that are mounted read-only
    mounted: list[Path] = field(default_factory=list)
    set_aside: list[Path] = field(default_factory=list)
    on_set_aside: Callable[[], None] = lambda: None  # called only while the work still runs
    replanted: Counter[Path] = field(default_factory=Counter)  # how many checks found a git folder changed

    @property
    def keeps_planting(self) -> bool:
        """A change is live until the next check, so one that is made over and over would be live all the time."""
        return any(count >= MAX_PLANTINGS for count in self.replanted.values())

    def is_writable(self, path: Path) -> bool:
        return next((self.rights[at] for at in (path, *path.parents) if at in self.rights), None) == "write"

    def is_pinned(self, path: Path) -> bool:
        """Whether it is still mounted read-only, so that the command cannot have changed it.

        Replacing the file from outside lifts the mount, which shows as a new inode.
        """
        return path in self.pinned and self.pinned[path] == _inode(path)

    def can_change(self, path: Path) -> bool:
        return self.is_writable(path) and not self.is_pinned(path)

    def places(self) -> list[Path]:
        with _index_lock:
            roots = (path for path, right in self.rights.items() if right == "write")
            found = autorun_index.of_process(os.getpid()).find(roots)
        return [place for place in (*found, *self.linked) if self.is_writable(place)]

    def dumps(self) -> str:
        tables = self.rights, self.files, self.folders, self.pinned
        plain = ({str(path): value for path, value in each.items()} for each in tables)
        return json.dumps([self.taken, *plain, list(map(str, self.linked))])

    @classmethod
    def loads(cls, text: str) -> "Snapshot":
        taken, *tables, linked = json.loads(text)
        rights, files, folders, *pinned = ({Path(path): value for path, value in each.items()} for each in tables)
        versions = {path: Version(*version) for path, version in files.items()}
        return cls(rights, taken, versions, folders, list(map(Path, linked)), pinned[0] if pinned else {})

    def remark(self) -> str:
        """For the model, if anything was set aside."""
        if not (paths := list(map(str, dict.fromkeys(self.set_aside)))):
            return ""
        names = ", ".join(paths[:MAX_NAMED]) + (f" and {len(paths) - MAX_NAMED} more" if paths[MAX_NAMED:] else "")
        return (
            f"[Set aside, because the owner's other programs would run it unasked: the change to {names}. The rest "
            "stands. Do not retry it. The owner can review and apply it with /accept.]"
        )


class AutorunGuard:
    def __init__(self, home: Home) -> None:
        self.folder = home.local / "snapshots"
        self.changes = SetAside(home)

    @contextmanager
    def watch(self, boundary: Boundary, mounting: Mounting = "nothing") -> Iterator[Snapshot]:
        """The caller must make the snapshot's `mounted` and `pinned` paths read-only."""
        path, ended = self.folder / f"{os.urandom(8).hex()}.json", threading.Event()

        def check_meanwhile() -> None:
            while not ended.wait(CHECK_INTERVAL):
                known = len(snapshot.set_aside)
                with self._locked():
                    self._check(snapshot, has_ended=False)
                if paths := snapshot.set_aside[known:]:
                    parts = (at for path in paths for at in (path, *path.parents) if at.name in autorun.IN_GIT_FOLDER)
                    snapshot.replanted.update({part.parent for part in parts})
                    with suppress(RedisError):  # the checks must go on
                        snapshot.on_set_aside()

        with self._locked():
            snapshot = self._take(boundary, self._running(), mounting)
            path.write_text(snapshot.dumps())  # first, so that a locked file is whole even on a full disk
            file = path.open()
            fcntl.flock(file, fcntl.LOCK_EX)
        with file:
            (checker := threading.Thread(target=check_meanwhile, daemon=True)).start()
            try:
                yield snapshot
            finally:
                ended.set()
                checker.join()
                with self._locked():
                    self._check(snapshot)
                    path.unlink()

    def recover(self) -> None:
        """Finish the checks of workers that were killed."""
        with self._locked():
            self._running()

    def _running(self) -> list[Snapshot]:
        running = []
        for path in self.folder.glob("*.json"):
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    running.append(Snapshot.loads(file.read()))
                    continue
                with suppress(json.JSONDecodeError):  # cut short, so its command never began
                    self._check(Snapshot.loads(file.read()))
                path.unlink()
        return running

    def _take(self, boundary: Boundary, running: list[Snapshot], mounting: Mounting) -> Snapshot:
        snapshot = Snapshot(dict(boundary.rights), time.time())
        places = sorted(snapshot.places(), key=lambda at: (not at.is_relative_to(boundary.cwd), len(at.parts)))
        if mounting != "nothing":
            _choose_mounts(snapshot, places, running, mounting)
        waiting = [place for place in places if place not in snapshot.mounted]
        has_repository = any(place.parent.name == ".git" for place in places)
        hooks_path = autorun.owner_settings(r"^core\.hookspath$").get("core.hookspath") if has_repository else None
        while waiting:
            for path, version in _versions([waiting.pop()]).items():
                snapshot.files[path] = version
                for target in _targets(path, version, path in snapshot.linked, hooks_path):
                    is_root = any(root.is_relative_to(target) for root in snapshot.rights)
                    if snapshot.is_writable(target) and target not in snapshot.linked and not is_root:
                        snapshot.linked.append(target)
                        waiting.append(target)
        # Another running command may have planted a file just now, so use its earlier snapshot and not the disk.
        for other in running:
            snapshot.files = {path: version for path, version in snapshot.files.items() if not other.can_change(path)}
        for other in running:
            theirs = {path: version for path, version in other.files.items() if not other.is_pinned(path)}
            snapshot.files |= {path: version for path, version in theirs.items() if snapshot.is_writable(path)}
            snapshot.linked += [path for path in other.linked if path not in snapshot.linked]
            snapshot.folders |= other.folders
            snapshot.taken = min(snapshot.taken, other.taken)
        holders = {place.parent for place in (*places, *snapshot.linked)}
        snapshot.folders = {folder: _inode(folder) for folder in holders} | snapshot.folders
        return snapshot

    def _check(self, snapshot: Snapshot, has_ended: bool = True) -> None:
        places, by_inode = snapshot.places(), {inode: folder for folder, inode in snapshot.folders.items()}
        for place in places:
            was_in = by_inode.get(_inode(place.parent), place.parent)
            for path, new in _versions([place]).items():
                old = snapshot.files.get(path) or snapshot.files.get(was_in / path.relative_to(place.parent))
                if new != old and not snapshot.is_pinned(path):
                    self._undo(snapshot, path, old, new)
        for path, old in snapshot.files.items() if has_ended else ():
            # A deleted file is put back, unless its whole project was deleted or moved.
            holder = next((at for at in path.parents if at in snapshot.folders), path.parent)
            is_gone = not os.path.lexists(path) and path.name not in (".git", "commondir", *autorun.GIT_CONFIGS)
            if is_gone and _inode(holder) == snapshot.folders.get(holder):
                self._undo(snapshot, path, old, None)

    def _undo(self, snapshot: Snapshot, path: Path, old: Version | None, new: Version | None) -> None:
        kept, change = old, Change(str(path), new)
        if new and new.kind == "file" and (not old or old.kind == "file") and path not in snapshot.linked:
            text = autorun.harmless_part(path, old.text if old else None, new.text, snapshot.is_writable)
            if text is not None and path.name in (".git", "commondir", *autorun.GIT_CONFIGS):
                kept = new._replace(text=text)
        if kept == new or self.changes.is_accepted(change, snapshot.taken):
            return
        try:
            if not new or new.kind != "other":
                self.changes.add(change)
            put_version(path, kept)
        except OSError as error:
            log.warning("Could not set the change to %s aside: %s", path, error)
            with suppress(OSError):  # on a full disk, removing still works
                put_version(path, None)
        snapshot.set_aside.append(path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


def _versions(places: Iterable[Path]) -> dict[Path, Version]:
    found, waiting = {}, list(places)
    while waiting:
        path = waiting.pop()
        if os.path.isdir(path) and not path.is_symlink():  # noqa: PTH112
            with suppress(OSError):
                if not os.access(path, os.R_OK | os.X_OK):  # git runs a hook in a folder that it cannot list
                    path.chmod(path.stat().st_mode | 0o500)
                inert = (TOO_LARGE, ".sample") if path.name == "hooks" else TOO_LARGE
                entries = os.scandir(path)
                waiting += [path / each.name for each in entries if each.is_dir() or not each.name.endswith(inert)]
        elif version := read_version(path):
            found[path] = version
    return found


def _targets(path: Path, version: Version, is_linked: bool, global_hooks_path: str | None) -> list[Path]:
    if version.kind == "link":
        targets = [path] if path.name != ".git" else []
    else:
        is_config = path.name in autorun.GIT_CONFIGS or is_linked
        targets = autorun.named_by(path, version.text) if is_config else []
    if global_hooks_path and path.parts[-2:] == (".git", "config"):
        targets += autorun.hooks_in(path.parents[1], global_hooks_path)
    if path.parent.name == "hooks" and path.parent.parent.name == ".git":
        targets += [path.parents[2] / name for name in autorun.READ_BY_HOOKS]
    return [Path(os.path.realpath(target)) for target in targets]


def _choose_mounts(snapshot: Snapshot, places: list[Path], running: list[Snapshot], mounting: Mounting) -> None:
    """Work that runs side by side must agree: one command could otherwise lift another's mount, or link around it."""
    # Git's files are not mounted: git replaces its config, and a mount keeps a repository from being moved.
    places = [at for at in places if at.name not in (".git", *autorun.IN_GIT_FOLDER) and not at.is_symlink()]
    places = [at for at in places if not any(other.can_change(at) for other in running)]
    folders = [at for at in places if at.is_dir()]
    files = [at for at in places if at.is_file() and at.lstat().st_nlink == 1]
    wanted = {"least": [], "folders": folders, "files too": folders + files}[mounting][:MAX_MOUNTS]
    wanted += [at for at in places if any(each.rights.get(at) == "read" or each.is_pinned(at) for each in running)]
    snapshot.mounted = [at for at in folders if at in wanted]
    snapshot.pinned = {at: _inode(at) for at in places if at in wanted and at not in folders}
    snapshot.rights |= dict.fromkeys(snapshot.mounted, "read")


def _inode(path: Path) -> int:
    try:
        return path.lstat().st_ino
    except OSError:
        return -1
