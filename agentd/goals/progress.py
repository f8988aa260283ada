"""Whether anything in a goal's folder has changed."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentd.durable import new_id
from agentd.goals.protection import BYTECODE, MAX_ENTRIES, MAX_SMALL_FILE_BYTES, VENDORED
from agentd.safety.boundary import Boundary

MAX_READ_BYTES = 200_000_000


def folder_digest(boundary: Boundary) -> str:
    """A folder with too many entries gets a random digest, so that it always counts as changed."""
    digest, read = hashlib.sha256(), 0
    for count, (path, name, folder) in enumerate(_files(boundary)):
        if count > MAX_ENTRIES:
            return new_id()
        with suppress(OSError):
            info = os.stat(name, dir_fd=folder, follow_symlinks=False)
            is_small = stat.S_ISREG(info.st_mode) and info.st_size <= MAX_SMALL_FILE_BYTES
            if is_small:
                read += info.st_size
            # By content where that is cheap, so that saving the same text again is not progress.
            state = _read(name, folder) if is_small and read < MAX_READ_BYTES else b"%d" % info.st_mtime_ns
            digest.update(os.fsencode(f"{path}/{name} {info.st_size} ") + state)
    return digest.hexdigest()[:16]


def _files(boundary: Boundary) -> Iterator[tuple[str, str, int]]:
    """Without the caches and the daily notes, which change by themselves."""
    logs = boundary.workspace / "memory"
    for path, folders, names, descriptor in os.fwalk(boundary.cwd):
        below = (Path(path, name) for name in sorted(folders) if not _is_noise(name))
        folders[:] = [each.name for each in below if each != logs and boundary.rights.get(each) != "none"]
        yield from ((path, name, descriptor) for name in sorted(names))


def _is_noise(folder: str) -> bool:
    return folder in VENDORED or folder == BYTECODE or folder.endswith("_cache")


def _read(name: str, folder: int) -> bytes:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        return file.read(MAX_SMALL_FILE_BYTES) or b""
