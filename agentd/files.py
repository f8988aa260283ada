"""Reading and writing whole files."""

import os
from pathlib import Path


def read_text(path: Path) -> str:
    """The text of a file that people edit, or nothing if it does not exist."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return ""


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
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)
