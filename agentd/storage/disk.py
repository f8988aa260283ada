"""Whether there is room to store anything."""

import shutil
import sqlite3
from pathlib import Path

from agentd.storage.home import Home

MIN_FREE = 1_000_000
DEFAULT_RESERVE_MB = 1000
FULL = "The disk is full. Free some space, and a running agentd goes on by itself."


def reserve_of(disk_size: int, configured_mb: int | None) -> int:
    """The bytes that commands must leave free, by `limits.disk_reserve_mb`."""
    return configured_mb * 2**20 if configured_mb else min(DEFAULT_RESERVE_MB * 2**20, disk_size // 5)


def fault(home: Home) -> str:
    folders = (folder for folder in (home.root, home.local) if folder.exists())
    return FULL if any(shutil.disk_usage(folder).free < MIN_FREE for folder in folders) else ""


def lacks_room(error: sqlite3.Error, folder: Path) -> bool:
    """Whether a database in `folder` failed for lack of room, which SQLite also reports as other errors."""
    code = getattr(error, "sqlite_errorcode", None)
    return code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE) or shutil.disk_usage(folder).free < MIN_FREE
