"""Reading and writing whole files."""

import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

from agentd.storage.text import decode


def read_text(path: Path) -> str:
    """The text of a file that people edit, or nothing if it does not exist."""
    try:
        text = decode(path.read_bytes()).text
    except FileNotFoundError:
        return ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_placeholder(status: os.stat_result) -> bool:
    """A sandbox puts an empty file, dated 1970, in place of a missing standing file, to mount it read-only."""
    return status.st_size == status.st_mtime == 0


def sync_path(path: Path) -> None:
    """Put a file's content, or the names in a folder, on disk."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes, mode: int = 0o600) -> None:
    """After a crash or a power cut the file holds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        replace_in(folder, path.name, content, mode)
    finally:
        os.close(folder)


def replace_in(folder: int, name: str, content: str | bytes, mode: int) -> None:
    """`write_atomically` inside a folder that is already open."""
    draft = f".{os.urandom(6).hex()}.tmp"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    content = content.encode() if isinstance(content, str) else content
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        put_in_place(folder, draft, name, content)
    except BaseException:
        os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)


def put_in_place(folder: int, draft: str, name: str, content: bytes) -> None:
    """A sandbox locks the files that it mounts read-only, since renaming over one would lift the mount.

    Such a file is overwritten, and until that is done the synced draft beside it holds the new content.
    """
    with ExitStack() as stack:
        try:
            old = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, old)
            fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with os.fdopen(old, "wb", closefd=False) as file:
                file.write(content)
                file.truncate()
            os.fsync(old)
            os.unlink(draft, dir_fd=folder)
            return
        except OSError:
            pass  # there is no plain file yet
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
