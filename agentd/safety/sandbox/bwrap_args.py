"""What a sandbox holds, as arguments for bubblewrap."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.boundary import PROTECTED_PATHS, Boundary, Right
from agentd.safety.sandbox import etc
from agentd.storage.files import is_placeholder

# No `--new-session`: bubblewrap itself starts in one, away from any terminal. A second session would move the
# sandbox's first process out of the group that is killed, before it is set to die with its parent.
ISOLATION = ["--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt")
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def system(ram_disk_size: int = 2**20, etc_copy: Path | None = None) -> list[str]:
    binds = [word for path in SYSTEM for word in _system_folder(path)]
    if etc_copy:
        binds += ["--ro-bind", str(etc_copy), "/etc"]
    binds += [word for path in etc.mounted() for word in ("--ro-bind", path, path)]
    tmpfs = ["--size", str(ram_disk_size), "--tmpfs"] if _has_size_option() else ["--tmpfs"]
    devices = ["--dev", "/dev", *tmpfs, "/dev/shm", "--remount-ro", "/dev"]
    return [*ISOLATION, *tmpfs, "/", *binds, "--proc", "/proc", *devices, *tmpfs, "/tmp"]


@cache
def _system_folder(path: str) -> tuple[str, ...]:
    """Most are links into /usr, and a link is quicker to make than a mount."""
    real = os.path.realpath(path)
    return ("--symlink", real, path) if real.startswith("/usr/") else ("--ro-bind-try", path, path)


def executable() -> str | None:
    """The system's comes first: the daemon's own PATH may hold a folder that commands can write to."""
    return shutil.which("bwrap", path=":".join(SYSTEM_PATH)) or shutil.which("bwrap")


@cache
def _has_size_option() -> bool:
    """Ubuntu 22.04's bubblewrap lacks it. There, only the limit on memory bounds what is written to a RAM disk."""
    return b"--size" in subprocess.run([executable() or "bwrap", "--help"], capture_output=True, check=False).stdout


def around(boundary: Boundary, ram_disk_size: int, etc_copy: Path) -> list[str]:
    mounts, last = [], []
    for path, right in _mount_points(tuple(boundary.rights.items())):
        if right != "none":
            mounts += ["--bind-try" if right == "write" else "--ro-bind-try", str(path), str(path)]
        elif path.is_dir():
            mounts += ["--tmpfs", str(path)]
            last += ["--remount-ro", str(path)]  # otherwise files saved there would be lost silently
        elif path.exists():
            mounts += ["--ro-bind", os.devnull, str(path)]
    return [*system(ram_disk_size, etc_copy), *mounts, *last, "--chdir", str(boundary.cwd)]


@lru_cache(64)
def _mount_points(given: tuple[tuple[Path, Right], ...]) -> list[tuple[Path, Right]]:
    """A mount point cannot be renamed, so mounting its parents keeps a restricted path from being moved away."""
    rights = dict(given)
    parents = {above for path, right in given if right != "write" for above in path.parents}
    writable = [at for at in parents if next((rights[up] for up in (at, *at.parents) if up in rights), None) == "write"]
    pinned: dict[Path, Right] = dict.fromkeys(writable, "write")
    return sorted((pinned | rights).items())


@contextmanager
def protected_paths(workspace: Path, writable: Collection[Path] = ()) -> Iterator[list[Path]]:
    """Each of these paths exists while the block lasts, so that a read-only mount can cover it."""
    places = [workspace / name for name in PROTECTED_PATHS if workspace / name not in writable]
    with ExitStack() as stack:
        for place in places:
            if place.is_symlink():
                raise UserError(f"{place} is a symlink, which the sandbox cannot guard. Put the real thing there.")
            if not place.suffix and not place.exists():
                place.mkdir(exist_ok=True)
            elif not place.is_dir():
                stack.enter_context(_locked(place))
        yield places


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Replacing a file would lift the mount from it, so the lock tells `replace_in` to write in place.

    A missing file gets an empty placeholder, dated 1970, which the last sandbox to need it removes.
    """
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    while True:
        with suppress(FileExistsError):
            file.touch(0o644, exist_ok=False)
            os.utime(file, (0, 0))
        with suppress(FileNotFoundError), ExitStack() as stack:
            descriptor = os.open(file, flags)
            stack.callback(os.close, descriptor)
            _lock_shared(descriptor)
            if os.fstat(descriptor).st_nlink:
                stack.pop_all()
                break
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (status := os.fstat(descriptor)).st_nlink and is_placeholder(status):
                file.unlink()
        os.close(descriptor)


def _lock_shared(descriptor: int) -> None:
    """Waits for a writer, but not for ever: a command can hold the lock too."""
    for _ in range(1000):
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        time.sleep(0.005)
    raise UserError("A running command holds a lock on one of the identity files. Stop it first.")
