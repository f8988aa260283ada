"""Locks that hold across threads and processes."""

from filelock import FileLock

from agentd.storage.home import Home


def edit_lock(home: Home) -> FileLock:
    """Held from reading a file until its changed copy is saved, so that no writer undoes another's change.

    The file tools, the memory and the console share it, since they change the same files. It is not reentrant.
    """
    return FileLock(home.root / "memory.lock", poll_interval=0.005)
