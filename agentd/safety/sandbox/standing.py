"""Keeps the standing files read-only in a running sandbox when the owner's editor replaces one.

The kernel lifts a mount from a file that is replaced, so it is mounted again. If a command may have had a hand
in the new file, the commands are stopped, and the new text is set aside.
"""

import logging
import os
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.safety.sandbox import bwrap_args
from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.saves import SaveLog
from agentd.safety.sandbox.watchdog import ProcessTable
from agentd.safety.set_aside import Change, SetAside, Version, put_version, read_version
from agentd.storage.files import write_atomically

REMOUNT = [sys.executable, "-IS", str(Path(__file__).with_name("remount.py"))]
CHECK_INTERVAL = 0.5
SAVE_SECONDS = 0.05  # an editor may move the old file away before it writes the new one
STOP_TIMEOUT = 5
MAX_MOUNT_ROUNDS = 4
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Guarded:
    process: Process
    boundary: Boundary
    writable: Collection[Path]
    stack: ExitStack
    saves: SaveLog
    mounted: dict[Path, int] = field(default_factory=dict)  # a descriptor of what each mount covers
    noted: dict[Path, int] = field(default_factory=dict)  # the count of `saves` at that time

    def note_mount(self, path: Path) -> None:
        self.mounted[path] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        self.stack.callback(os.close, self.mounted[path])
        self.noted[path] = self.saves.count

    def is_lifted(self, path: Path) -> bool:
        with suppress(OSError):
            return not os.path.samestat(path.lstat(), os.fstat(self.mounted[path]))
        return True


class StandingGuard:
    def __init__(self, changes: SetAside) -> None:
        self.changes = changes
        self._running: set[Guarded] = set()
        self._lock = threading.Lock()
        self._saves: SaveLog | None = None

    @contextmanager
    def watch(self, process: Process, boundary: Boundary, writable: Collection[Path]) -> Iterator[None]:
        """The block must end with the process killed."""
        with ExitStack() as stack:
            with self._lock:
                guarded = Guarded(process, boundary, writable, stack, self._listen(boundary.workspace))
                for path in {boundary.workspace / name for name in PROTECTED_PATHS} - set(writable):
                    guarded.note_mount(path)
                self._running.add(guarded)
            try:
                yield
            finally:
                with self._lock:
                    self._check(guarded)
                    self._running.remove(guarded)

    def _listen(self, workspace: Path) -> SaveLog:
        if not self._saves:
            self._saves = SaveLog()
            threading.Thread(target=self._run, args=[self._saves], name="standing files", daemon=True).start()
        self._saves.add(workspace)
        self._saves.read()
        return self._saves

    def _run(self, saves: SaveLog) -> None:
        while True:
            saves.inotify.wait(CHECK_INTERVAL)
            time.sleep(SAVE_SECONDS)
            with self._lock:
                if not self._running:
                    self._saves = None
                    break
                saves.read()
                for guarded in self._running:
                    self._check(guarded)
                saves.prune()
        saves.close()

    def _check(self, guarded: Guarded) -> None:
        for path in filter(guarded.is_lifted, list(guarded.mounted)):
            try:
                self._restore_mount(guarded, path)
            except OSError as error:
                log.warning("Could not guard %s again: %s", path, error)
                guarded.process.kill()

    def _restore_mount(self, guarded: Guarded, path: Path) -> None:
        process, earlier, since = guarded.process, guarded.mounted[path], guarded.noted[path]
        is_mounted = _mount(guarded, path)
        guarded.saves.read()
        with suppress(FileNotFoundError):
            guarded.note_mount(path)
        if is_mounted and (_is_empty(path) or guarded.saves.is_one_save(path, since, guarded.mounted)):
            return
        process.watch.is_reported = process.watch.may_resume = True
        process.watch.reason = f"{path.name} was replaced while it ran, and it may have written to the new one."
        _stop(process)
        if path.suffix and self._set_aside(path, earlier):
            process.watch.reason += " The earlier text is back. /accept shows the new text, and applies it."
        elif not path.suffix and not _is_empty(path):
            moved = path.rename(path.with_name(f"{path.name}-set-aside-{os.urandom(3).hex()}"))
            process.watch.reason += f" That is now {moved.name}. If it is yours, move its files back."
        with suppress(FileNotFoundError):
            guarded.note_mount(path)

    def _set_aside(self, path: Path, earlier: int) -> bool:
        content, new = Path(f"/proc/self/fd/{earlier}").read_bytes(), read_version(path)
        if not new:
            return False
        old = Version("file", os.fsdecode(content), os.fstat(earlier).st_mode & 0o777)
        if new.text != old.text:
            self.changes.add(Change(str(path), new))
            write_atomically(path, content, old.mode)
        if path.lstat().st_nlink > 1:  # a later command could write to it by the other name
            put_version(path, old)
        return new.text != old.text


def _stop(process: Process) -> None:
    """A killed sandbox takes a moment to end, in which a command could write over the text that is put back."""
    pids, deadline = ProcessTable.read().tree(process.pid), time.monotonic() + STOP_TIMEOUT
    process.kill()
    for pid in pids:
        with suppress(OSError):
            while b"State:\tZ" not in Path(f"/proc/{pid}/status").read_bytes() and time.monotonic() < deadline:
                time.sleep(0.005)


def _is_empty(path: Path) -> bool:
    """As is what takes the place of a deleted file or folder."""
    status = path.lstat()
    return not any(path.iterdir()) if stat.S_ISDIR(status.st_mode) else not status.st_size and status.st_nlink == 1


def _mount(guarded: Guarded, path: Path) -> bool:
    """Whether the command can no longer write there."""
    try:
        guarded.stack.enter_context(bwrap_args.protected_paths(guarded.boundary.workspace, guarded.writable))
    except UserError:
        return False
    done: set[int] = set()
    for _ in range(MAX_MOUNT_ROUNDS):  # meanwhile a process can end, or make a namespace
        inside = {namespace: pid for namespace, pid in _namespaces(guarded.process).items() if namespace not in done}
        if not inside:
            return True
        if guarded.boundary.right(path) == "none":
            return False
        for namespace, pid in inside.items():
            attempt = subprocess.run([*REMOUNT, str(pid), path], capture_output=True, text=True, check=False)
            if not attempt.returncode:
                done.add(namespace)
            elif os.access(f"/proc/{pid}/ns/mnt", os.F_OK):  # or else it has just ended
                log.warning("Could not mount %s again: %s", path, attempt.stderr.strip())
                return False
    return False


def _namespaces(process: Process) -> dict[int, int]:
    """The topmost process in each mount namespace of a sandbox. A command can make one of its own."""
    found: dict[int, int] = {}
    for pid in ProcessTable.read().tree(process.pid)[1:]:
        with suppress(OSError):
            found.setdefault(Path(f"/proc/{pid}/ns/mnt").stat().st_ino, pid)
    return found
