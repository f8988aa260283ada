"""Keeps the standing files read-only in a running sandbox when the owner's editor replaces one.

The kernel lifts a mount from a file that is replaced, so it is mounted again. If the file was saved a second time
in between, a command may have done that: the commands are stopped, and the new text is set aside.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.safety.inotify import ENTRY_EVENTS, SAVE_EVENTS, Inotify
from agentd.safety.sandbox import bwrap_args
from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.watchdog import ProcessTable
from agentd.safety.set_aside import Change, SetAside, read_version
from agentd.storage.files import write_atomically

REMOUNT = [sys.executable, "-IS", str(Path(__file__).with_name("remount.py"))]
CHECK_INTERVAL = 0.5
SAVE_SECONDS = 0.05  # an editor may move the old file away before it writes the new one
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Guarded:
    process: Process
    boundary: Boundary
    writable: Collection[Path]
    stack: ExitStack
    mounted: dict[Path, int] = field(default_factory=dict)  # a descriptor of what each mount covers
    saves: Counter[str] = field(default_factory=Counter)  # by name, since its mount was last seen in place

    def note_mount(self, path: Path) -> None:
        self.mounted[path] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        self.stack.callback(os.close, self.mounted[path])

    def is_lifted(self, path: Path) -> bool:
        with suppress(OSError):
            return not os.path.samestat(path.lstat(), os.fstat(self.mounted[path]))
        return True


class StandingGuard:
    def __init__(self, changes: SetAside) -> None:
        self.changes = changes
        self._running: set[Guarded] = set()
        self._lock = threading.Lock()
        self._inotify: Inotify | None = None

    @contextmanager
    def watch(self, process: Process, boundary: Boundary, writable: Collection[Path]) -> Iterator[None]:
        """The block must end with the process killed."""
        with ExitStack() as stack:
            guarded = Guarded(process, boundary, writable, stack)
            with self._lock:
                self._listen(boundary.workspace)
                self._count_saves()
                for path in {boundary.workspace / name for name in PROTECTED_PATHS} - set(writable):
                    guarded.note_mount(path)
                self._running.add(guarded)
            try:
                yield
            finally:
                with self._lock:
                    self._check(guarded)
                    self._running.remove(guarded)

    def _listen(self, workspace: Path) -> None:
        if not self._inotify:
            self._inotify = Inotify()
            threading.Thread(target=self._run, args=[self._inotify], name="standing files", daemon=True).start()
        self._inotify.add(str(workspace), ENTRY_EVENTS | SAVE_EVENTS)

    def _run(self, inotify: Inotify) -> None:
        while True:
            inotify.wait(CHECK_INTERVAL)
            time.sleep(SAVE_SECONDS)
            with self._lock:
                if not self._running:
                    self._inotify = None
                    break
                self._count_saves()
                for guarded in self._running:
                    self._check(guarded)
        inotify.close()

    def _count_saves(self) -> None:
        assert self._inotify
        saved = [name for _, mask, name in self._inotify.events() if mask & SAVE_EVENTS and name in PROTECTED_PATHS]
        for guarded in self._running:
            guarded.saves.update(name for name in saved if guarded.is_lifted(guarded.boundary.workspace / name))

    def _check(self, guarded: Guarded) -> None:
        for path in filter(guarded.is_lifted, list(guarded.mounted)):
            try:
                self._restore_mount(guarded, path)
            except OSError as error:
                log.warning("Could not guard %s again: %s", path, error)
                guarded.process.kill()

    def _restore_mount(self, guarded: Guarded, path: Path) -> None:
        process = guarded.process
        is_mounted = _mount(guarded, path)
        self._count_saves()
        if guarded.saves.pop(path.name, 0) > 1 or not is_mounted:
            process.kill()
            process.watch.is_reported = process.watch.may_resume = True
            process.watch.reason = f"{path.name} was replaced while it ran, and it may have written to the new one."
            if path.suffix and self._set_aside(path, guarded.mounted[path]):
                process.watch.reason += " The earlier text is back. /accept shows the new text, and applies it."
        with suppress(FileNotFoundError):
            guarded.note_mount(path)

    def _set_aside(self, path: Path, earlier: int) -> bool:
        content, new = Path(f"/proc/self/fd/{earlier}").read_bytes(), read_version(path)
        if not new or new.text == os.fsdecode(content):
            return False
        self.changes.add(Change(str(path), new))
        write_atomically(path, content, os.fstat(earlier).st_mode & 0o777)
        return True


def _mount(guarded: Guarded, path: Path) -> bool:
    """Whether the command can no longer write there."""
    try:
        guarded.stack.enter_context(bwrap_args.protected_paths(guarded.boundary.workspace, guarded.writable))
    except UserError:
        return False
    inside = {}  # a process for each mount namespace, since a command can make one of its own
    for pid in ProcessTable.read().tree(guarded.process.pid)[1:]:
        with suppress(OSError):
            inside[Path(f"/proc/{pid}/ns/mnt").stat().st_ino] = pid
    if inside and guarded.boundary.right(path) == "none":
        return False
    for pid in inside.values():
        attempt = subprocess.run([*REMOUNT, str(pid), path], capture_output=True, text=True, check=False)
        if attempt.returncode and os.access(f"/proc/{pid}/ns/mnt", os.F_OK):  # or else it has just ended
            log.warning("Could not mount %s again: %s", path, attempt.stderr.strip())
            return False
    return True
