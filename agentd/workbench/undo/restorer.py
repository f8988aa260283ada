"""Decides which of a turn's changes can be taken back, and takes them back. It follows no symlink."""

import errno
import os
import shutil
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agentd.safety import autorun
from agentd.safety.autorun_guard import AutorunGuard
from agentd.safety.boundary import MAX_FILE_BYTES, PERSONAL_PATHS, Boundary, open_folder
from agentd.storage.files import put_in_place, sync_path
from agentd.workbench.undo.models import CACHES, Change, Report, Version, is_within, same
from agentd.workbench.undo.scanner import Scanner, statuses
from agentd.workbench.undo.store import UndoStore

MAX_SINGLE_SYNCS = 200  # for more files, one sync of everything is quicker
CHANGED = "it has changed since"
MOVED_ON = "the repository has changed since, and taking back a part would damage it"
SET_ASIDE = "your other programs would run it unasked, so review it with /accept"


@dataclass
class Restorer:
    store: UndoStore
    scanner: Scanner
    guard: AutorunGuard
    boundary: Boundary
    redact: Callable[[str], str]
    report: Report
    is_sandboxed: bool
    everything: bool  # the owner asked for what is held back too

    def plan(self) -> list[Change]:
        """The changes to take back, parents first. The report gets the others."""
        changes, planned = self.store.changes(self.report.turn.id), []
        for change in changes:
            if self.boundary.right(Path(change.path)) != "write":
                self.report.left[change.path] = "its folder is no longer open"
            elif same(now := self.scanner.look(change.path), change.before):
                continue
            elif not same(now, change.after) or self._was_rebuilt(change):
                self.report.left[change.path] = CHANGED
            elif change.before and not change.before.is_kept:
                if Path(change.path).name not in CACHES:
                    is_file = change.before.kind == "file"
                    self.report.left[change.path] = "there is no copy" if is_file else "install it again to rebuild it"
            elif not self.everything and (why := change.doubt or self._why_ask(change)):
                self.report.held[change.path] = why
            else:
                planned.append(change)
        return self._sparing_repositories(planned)

    def _was_rebuilt(self, change: Change) -> bool:
        if not change.after or change.after.kind != "rebuildable" or Path(change.path).name in CACHES:
            return False
        return any(status.st_ctime > self.report.turn.at for status in statuses(change.path))

    def _why_ask(self, change: Change) -> str:
        if not change.before or change.before.kind == "folder":
            return ""
        if change.before.unchecked and self.boundary.is_protected(Path(change.path)) and not self.is_sandboxed:
            return "a command with no sandbox may have written that version"
        returning = "\n".join(self._lines(change.before) - self._lines(change.after))
        if self.redact(returning) != returning:
            return "it would bring back a secret"
        is_memory = any(is_within(change.path, str(self.boundary.workspace / name)) for name in PERSONAL_PATHS)
        return "it would bring back notes, which you may have wanted forgotten" if is_memory and returning else ""

    def _lines(self, version: Version | None) -> set[str]:
        if not version or version.size > MAX_FILE_BYTES:
            return set()
        return set(b"".join(self.store.chunks(version)).decode(errors="replace").splitlines())

    def _sparing_repositories(self, planned: list[Change]) -> list[Change]:
        """A later commit, branch or index may need the objects that the turn added."""
        inside = defaultdict[str, list[Change]](list)
        for change in planned:
            above, found, _ = f"{change.path}/".partition("/.git/")
            inside[f"{above}/.git" if found else ""].append(change)
        result = inside.pop("", [])
        for git, changes in inside.items():
            self.scanner.walk(git)
            own, skipped = {change.path for change in changes}, {*self.report.left, *self.report.held}
            versions = self.store.below(git).items()
            is_used = any(each.modified / 1e9 > self.report.turn.at for path, each in versions if path not in own)
            is_new = changes[0].path == git and not changes[0].before
            # `git status` alone rewrites the index, and the history holds together whatever the config says.
            blocking = {path for path in skipped if is_within(path, git)} - {f"{git}/index", f"{git}/config"}
            if blocking or (is_new and is_used):
                reasons = self.report.held if blocking and blocking <= self.report.held.keys() else self.report.left
                reasons[git] = MOVED_ON
            else:
                result += [each for each in changes if each.before or not (is_used and f"{git}/objects/" in each.path)]
        return sorted(result, key=lambda change: change.path)

    def apply(self, planned: list[Change]) -> None:
        with self._writable(planned):
            for change in reversed(planned):
                if change.after and (not change.before or change.before.kind != change.after.kind):
                    self._attempt(change, _remove)
            # A deleted project comes back whole, with its own hooks and settings. All else passes the autorun guard.
            whole, guarded = set[str](), []
            for change in planned:
                if not change.before or change.path in self.report.left:
                    continue
                is_inside = str(Path(change.path).parent) in whole
                if change.before.kind == "folder":
                    if is_inside or (not change.after and not _is_autorun(Path(change.path))):
                        whole.add(change.path)
                    self._attempt(change, self._put)
                elif is_inside and not change.before.unchecked:
                    self._attempt(change, self._put)
                else:
                    guarded.append(change)
            with self.guard.watch(self.boundary) as snapshot:
                for change in guarded:
                    self._attempt(change, self._put)
            self.report.left |= dict.fromkeys(map(str, snapshot.set_aside), SET_ASIDE)
        for change in reversed(planned):
            if change.before and change.before.kind == "folder" and change.path not in self.report.left:
                self._attempt(change, _set_mode)
        _sync([Path(change.path) for change in planned])
        for change in planned:
            if change.path not in self.report.left:
                (self.report.restored if change.before else self.report.removed).append(change.path)

    @contextmanager
    def _writable(self, planned: list[Change]) -> Iterator[None]:
        """Lifts the write protection of the folders that hold these paths, for the time of the block."""
        with ExitStack() as stack:
            for path in sorted({Path(change.path).parent for change in planned}):
                with suppress(OSError), ExitStack() as opened:
                    folder = f"/proc/self/fd/{opened.enter_context(open_folder(path))}"
                    if (mode := stat.S_IMODE(Path(folder).stat().st_mode)) & stat.S_IRWXU != stat.S_IRWXU:
                        Path(folder).chmod(mode | stat.S_IRWXU)
                        stack.enter_context(opened.pop_all())
                        stack.callback(Path(folder).chmod, mode)
            yield

    def _attempt(self, change: Change, act: Callable[[int, str, Change], None]) -> None:
        path = Path(change.path)
        try:
            with open_folder(path.parent) as folder:
                act(folder, path.name, change)
        except OSError as error:
            reasons = {errno.ENOTEMPTY: "it holds other files", errno.ENOENT: "its folder is gone"}
            self.report.left[change.path] = reasons.get(error.errno or 0, str(error.strerror).lower())

    def _put(self, folder: int, name: str, change: Change) -> None:
        assert change.before
        version = change.before
        if version.kind == "folder":
            if not change.after or change.after.kind != "folder":
                os.mkdir(name, 0o700, dir_fd=folder)
            return
        draft = f".{os.urandom(6).hex()}.tmp"
        try:
            if version.kind == "link":
                os.symlink(version.content, draft, dir_fd=folder)
            else:
                with os.fdopen(
                    os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
                ) as file:
                    file.writelines(self.store.chunks(version))
                    file.flush()
                    os.fchmod(file.fileno(), version.mode)
                    # A source file that changes back must look new, or `make` would not rebuild it.
                    if not change.after or "/.git/" in change.path:
                        os.utime(file.fileno(), ns=(version.modified, version.modified))
                    if change.after:  # or a power cut could leave neither version
                        os.fsync(file.fileno())
            if version.kind == "file" and self.boundary.is_protected(Path(change.path)):
                put_in_place(folder, draft, name, b"".join(self.store.chunks(version)))
            else:
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)


def _sync(paths: list[Path]) -> None:
    """An undo that is on record as done must outlast a power cut."""
    if len(paths) > MAX_SINGLE_SYNCS:
        os.sync()
        return
    for path in {*paths, *(path.parent for path in paths)}:
        with suppress(OSError):  # removed, a link, or closed to us
            sync_path(path)


def _remove(folder: int, name: str, change: Change) -> None:
    assert change.after
    if change.after.kind == "rebuildable":
        shutil.rmtree(name, dir_fd=folder)
    elif change.after.kind == "folder":
        os.rmdir(name, dir_fd=folder)
    else:
        os.unlink(name, dir_fd=folder)


def _set_mode(folder: int, name: str, change: Change) -> None:
    assert change.before
    with open_folder(Path(change.path)) as itself:
        Path(f"/proc/self/fd/{itself}").chmod(change.before.mode)


def _is_autorun(path: Path) -> bool:
    with suppress(OSError):
        return path.name in autorun.among(str(path.parent), [path.name, *os.listdir(path.parent)])  # noqa: PTH208
    return True
