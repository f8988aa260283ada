"""Whether there is room to store anything."""

import shutil

from agentd.storage.home import Home

MIN_FREE = 1_000_000
FULL = "The disk is full. Free some space, and a running agentd goes on by itself."


def fault(home: Home) -> str:
    folders = (folder for folder in (home.root, home.local) if folder.exists())
    return FULL if any(shutil.disk_usage(folder).free < MIN_FREE for folder in folders) else ""
