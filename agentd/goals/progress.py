"""Whether anything in a goal's folder has changed."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentd.durable import new_id
from agentd.goals.models import Goal
from agentd.goals.protection import BYTECODE, MAX_ENTRIES, READ_WHOLE, VENDORED, boundary_of
from agentd.loop.core import Core
from agentd.safety.boundary import Boundary

MAX_READ = 200_000_000  # bytes


def mark(core: Core, goal: Goal) -> str:
    """A digest of the folder. One that is too large to look through is taken to have changed."""
    digest, read = hashlib.sha256(), 0
    for count, (path, name, folder) in enumerate(_everything(boundary_of(core, goal))):
        if count > MAX_ENTRIES:
            return new_id()
        with suppress(OSError):
            facts = os.stat(name, dir_fd=folder, follow_symlinks=False)
            read += facts.st_size * (is_small := stat.S_ISREG(facts.st_mode) and facts.st_size <= READ_WHOLE)
            # By content where that is cheap, so that saving the same text again is not progress.
            sign = _start_of(name, folder) if is_small and read < MAX_READ else b"%d" % facts.st_mtime_ns
            digest.update(os.fsencode(f"{path}/{name} {facts.st_size} ") + sign)
    return digest.hexdigest()[:16]


def _everything(boundary: Boundary) -> Iterator[tuple[str, str, int]]:
    """Without the caches and the daily notes, which change by themselves."""
    logs = boundary.workspace / "memory"
    for path, folders, names, descriptor in os.fwalk(boundary.cwd):
        below = (Path(path, name) for name in sorted(folders) if not _is_noise(name))
        folders[:] = [each.name for each in below if each != logs and boundary.rights.get(each) != "none"]
        yield from ((path, name, descriptor) for name in sorted(names))


def _is_noise(folder: str) -> bool:
    return folder in VENDORED or folder == BYTECODE or folder.endswith("_cache")


def _start_of(name: str, folder: int) -> bytes:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return file.read(READ_WHOLE) or b""
