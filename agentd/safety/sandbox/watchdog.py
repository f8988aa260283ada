"""Stops a command or function that takes too much disk, memory or processes.

The kernel's limits for ordinary users count each process alone, or break Java and Node, and not every machine offers a
cgroup. So one thread measures the process tree of each running command.
"""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentd.storage.config import Limits
from agentd.storage.disk import reserve_of

MB = 2**20
PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
RAM_DISKS = ("/", "/tmp", "/dev/shm")  # of a sandbox
MAX_RESERVE_USE = 16 * MB  # by one command, so that cleaning up still works when space is short
MIN_RESERVE_USE = MB // 4  # a few lines of output must not get the blame when another program fills the disk
FASTEST_WRITER = 4000 * MB  # bytes a second
MIN_INTERVAL, MAX_INTERVAL = 0.01, 0.25


@dataclass(eq=False)
class Watch:
    """One running command, and why it was stopped if it was."""

    pid: int
    kill: Callable[[], None]
    free: dict[Path, int]  # at the last check, with one folder for each file system that it can write to
    written: int = 0
    reserve_used: int = 0
    reason: str = ""
    is_reported: bool = False  # to the owner, and not only to the model
    may_resume: bool = False  # the cause may lie outside it, so a function goes on as after a crash


@dataclass
class ProcessTable:
    children: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    threads: dict[int, int] = field(default_factory=dict)
    resident: dict[int, int] = field(default_factory=dict)  # bytes

    @classmethod
    def read(cls) -> "ProcessTable":
        table = cls()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            if fields := _proc(pid, "stat").rpartition(b")")[2].split():
                table.children[int(fields[1])].append(pid)
                table.threads[pid], table.resident[pid] = int(fields[17]), int(fields[21]) * PAGE_SIZE
        return table

    def tree(self, root: int) -> list[int]:
        pids = [root] if root in self.threads else []
        for pid in pids:
            pids += self.children[pid]
        return pids


class Watchdog:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.max_memory = (limits.memory_mb or 0) * MB or os.sysconf("SC_PHYS_PAGES") * PAGE_SIZE * 3 // 4
        self._watches: set[Watch] = set()
        self._lock = threading.Lock()
        self._added = threading.Event()
        self._thread: threading.Thread | None = None

    @contextmanager
    def watch(self, pid: int, kill: Callable[[], None], folders: Iterable[Path]) -> Iterator[Watch]:
        devices: dict[int, tuple[Path, int]] = {}
        for folder in folders:
            with suppress(OSError):
                devices.setdefault(folder.stat().st_dev, (folder, shutil.disk_usage(folder).free))
        watch = Watch(pid, kill, dict(devices.values()))
        with self._lock:
            self._watches.add(watch)
            self._added.set()
            if not self._thread or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
                self._thread.start()
        try:
            yield watch
        finally:
            with self._lock:
                self._watches.discard(watch)

    def max_file_size(self, folders: Iterable[Path]) -> int:
        """A limit for the kernel to enforce: outside the sandbox, `fallocate` fills a disk before the thread can look.

        It reaches halfway into the reserve, so that an ordinary writer is stopped by the thread, with an explanation.
        One limit covers all disks, so the one with the most room sets it.
        """
        sizes = [MB]
        for folder in folders:
            with suppress(OSError):
                total, _, free = shutil.disk_usage(folder)
                sizes.append(free - min(free, self._reserve(total)) // 2)
        return max(sizes)

    def _reserve(self, disk_size: int) -> int:
        return reserve_of(disk_size, self.limits.disk_reserve_mb)

    def _run(self) -> None:
        measured_at = time.monotonic()
        while True:
            with self._lock:
                self._added.clear()
                if not (watches := [watch for watch in self._watches if not watch.reason]):
                    self._thread = None
                    return
            disks = {watch: self._check_disks(watch) for watch in watches}
            if any(lost for lost, _ in disks.values()) or time.monotonic() - measured_at >= MAX_INTERVAL:
                table, measured_at = ProcessTable.read(), time.monotonic()
                for watch, (lost, _) in disks.items():
                    self._enforce(watch, table, lost)
            # Check again before the fastest writer could reach the reserve.
            headroom = min(headroom for _, headroom in disks.values())
            self._added.wait(min(max(headroom / FASTEST_WRITER, MIN_INTERVAL), MAX_INTERVAL))

    def _check_disks(self, watch: Watch) -> tuple[int, int]:
        """The bytes of reserve used since the last check, and the bytes left before a reserve is reached."""
        lost, headroom = 0, FASTEST_WRITER
        for folder, before in watch.free.items():
            with suppress(OSError):
                total, _, free = shutil.disk_usage(folder)
                reserve = self._reserve(total)
                lost += max(min(before, reserve) - free, 0)
                headroom, watch.free[folder] = min(headroom, free - reserve), free
        return lost, headroom

    def _enforce(self, watch: Watch, table: ProcessTable, reserve_lost: int) -> None:
        if not (pids := table.tree(watch.pid)):
            return
        # A command is charged at most what it wrote, so that another program's writes do not get it killed.
        written = sum(map(_bytes_written, pids))
        watch.reserve_used += min(reserve_lost, max(written - watch.written, 0))
        watch.written, free = written, min(watch.free.values(), default=0)
        if watch.reserve_used > max(min(MAX_RESERVE_USE, free // 20), MIN_RESERVE_USE):
            watch.is_reported = True
            watch.reason = (
                f"it was filling the disk, which has {free // MB:,} MB left (`limits.disk_reserve_mb`)."
                " What it wrote is still there. Delete what is not needed."
            )
        elif sum(table.threads[pid] for pid in pids) > self.limits.processes:
            watch.reason = f"it ran more than {self.limits.processes} processes and threads (`limits.processes`)."
        elif self._exceeds_memory(pids, table):
            watch.reason = f"it used more than {self.max_memory // MB:,} MB of memory (`limits.memory_mb`)."
        if watch.reason:
            watch.kill()

    def _exceeds_memory(self, pids: list[int], table: ProcessTable) -> bool:
        room = self.max_memory - _ram_disk_bytes(pids[-1])
        # Resident sizes count a shared page once for each process. The exact figure is slow to read.
        return sum(table.resident[pid] for pid in pids) > room and sum(map(_proportional_size, pids)) > room


def _proc(pid: int, name: str) -> bytes:
    """Empty for a process that has ended."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


def _figure(text: bytes, name: bytes) -> int:
    return next((int(line.split()[1]) for line in text.splitlines() if line.startswith(name + b":")), 0)


def _bytes_written(pid: int) -> int:
    """By calls to `write` or through mapped files, with those of its children that have ended."""
    counters = _proc(pid, "io")
    return max(_figure(counters, b"wchar"), _figure(counters, b"write_bytes"))


def _proportional_size(pid: int) -> int:
    return _figure(_proc(pid, "smaps_rollup"), b"Pss") * 1024


def _ram_disk_bytes(pid: int) -> int:
    """What a sandbox has stored in its RAM disks. Zero for a process that has no sandbox."""
    used = 0
    for folder in RAM_DISKS:
        with suppress(OSError):
            if (inside := Path(f"/proc/{pid}/root{folder}")).stat().st_dev != Path(folder).stat().st_dev:
                used += shutil.disk_usage(inside).used
    return used
