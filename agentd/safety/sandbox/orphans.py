"""Kills sandboxes whose parent died before bubblewrap had set up `--die-with-parent`. They are found by name."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from agentd.storage.home import Home


def name(home: Home, parent: int | str) -> str:
    """The process name of a sandbox. It includes the PID namespace, since an id is unique only within one."""
    return f"bwrap for {home.local} in {Path('/proc/self/ns/pid').stat().st_ino} from {parent}"


def end(home: Home) -> None:
    ours = os.fsencode(name(home, ""))
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        if (found := _name_of(pid)).startswith(ours) and not _name_of(os.fsdecode(found.removeprefix(ours))):
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)


def _name_of(pid: str) -> bytes:
    """Empty for a process that has ended."""
    try:
        return Path("/proc", pid, "cmdline").read_bytes().partition(b"\0")[0]
    except OSError:
        return b""
