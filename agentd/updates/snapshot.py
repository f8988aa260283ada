"""Keeps the installed packages as they are, so that going back needs no network."""

import os
import shutil
from pathlib import Path

from agentd.updates.plan import Plan

HOOK = "00-agentd-update.pth"


def take(plan: Plan) -> None:
    _mirror(Path(plan.packages), plan.path("snapshot/packages"))
    _mirror(Path(plan.scripts), plan.path("snapshot/scripts"))


def restore(plan: Plan) -> None:
    _mirror(plan.path("snapshot/packages"), Path(plan.packages))
    _mirror(plan.path("snapshot/scripts"), Path(plan.scripts))


def _mirror(source: Path, target: Path) -> None:
    """By hard links where possible: installers replace files and never write into them. It can be cut off and rerun."""
    target.mkdir(parents=True, exist_ok=True)
    wanted = {entry.name: entry for entry in os.scandir(source) if entry.name != HOOK}
    for present in list(os.scandir(target)):
        entry = wanted.get(present.name)
        if present.is_dir(follow_symlinks=False):
            if not (entry and entry.is_dir(follow_symlinks=False)):
                shutil.rmtree(present)
        elif entry and _identity(entry) == _identity(present):
            del wanted[entry.name]
        elif present.name != HOOK:
            Path(present).unlink()
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            _mirror(Path(entry), target / name)
            continue
        try:
            os.link(entry, target / name, follow_symlinks=False)
        except OSError:  # another file system
            shutil.copy2(entry, target / name, follow_symlinks=False)


def _identity(entry: os.DirEntry[str]) -> tuple[int, int, int]:
    status = entry.stat(follow_symlinks=False)
    return status.st_mode, status.st_size, status.st_mtime_ns
