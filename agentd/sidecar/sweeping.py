"""Deletes the stored versions and the installed packages that nothing needs any more."""

import os
import time
from collections import defaultdict
from contextlib import suppress

from agentd.errors import UserError
from agentd.sidecar import packages
from agentd.sidecar.models import CONSENT, FUNCTION, REPAIR
from agentd.sidecar.store import FunctionStore
from agentd.sidecar.versions import Version, Versions

UNUSED_SECONDS = 7 * 86400  # also covers a version that is stored, and not yet on record
EARLIER_KEPT = 3  # of each file, so that a rollback finds their packages installed


def sweep(store: FunctionStore, versions: Versions) -> None:
    """A version's file is dated by its last use. Rollbacks take the source from the history, which is never swept."""
    needed, before = _needed(store), time.time() - UNUSED_SECONDS
    store.engine.sync()  # or a power cut could bring back a run whose version is gone
    kept: list[Version] = []
    earlier = defaultdict[str, int](int)
    for id, used in sorted(versions.last_used().items(), key=lambda item: -item[1]):
        with suppress(FileNotFoundError, ValueError):  # another machine has swept it, or it is damaged
            version = versions.load(id)
            if id in needed:
                os.utime(versions.path(id))
            else:
                earlier[version.file] += 1
            is_recent = earlier[version.file] <= EARLIER_KEPT and versions.exists(version.file)
            if id in needed or is_recent or used > before:
                kept.append(version)
            else:
                versions.path(id).unlink()
    wanted = []
    for version in kept:
        with suppress(UserError):  # a header that cannot be read has installed nothing
            wanted.append(packages.requirements(version))
    packages.sweep(versions.home, wanted, before)


def _needed(store: FunctionStore) -> set[str]:
    """The versions of the live functions and of every run on record, since even a failed run can be retried."""
    engine = store.engine
    needed = {function.version for function in store.all()} | engine.metadata_values(FUNCTION, "function_version")
    count = sum(engine.counts().values())
    needed |= {CONSENT.input_of(run).version for run in engine.runs(count, kind=CONSENT.name)}
    return needed | {REPAIR.input_of(run).function.version for run in engine.runs(count, kind=REPAIR.name)}
