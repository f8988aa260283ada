"""Whether a goal's protected files are as they were when it was set."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from agentd.durable import Batch
from agentd.errors import UserError
from agentd.goals.models import Goal
from agentd.goals.store import GoalStore
from agentd.safety.access import Access
from agentd.safety.boundary import Boundary
from agentd.safety.policy import Policy
from agentd.storage.home import Home

Pattern = tuple[str, ...]
MAX_FILES, MAX_BYTES = 20_000, 1_000_000_000  # that are protected
MAX_ENTRIES, MAX_DEPTH = 200_000, 60  # in a folder that is searched
MAX_SMALL_FILE_BYTES = 1_000_000  # a larger file is not copied, and only its size and time show progress
VENDORED = (".git", "node_modules", ".venv")
BYTECODE = "__pycache__"


class Match(NamedTuple):
    name: str  # relative to the goal's folder
    real: Path | None  # None unless it is a file
    link: str = ""  # each symlink on the way to it


class Protection:
    def __init__(self, home: Home, policy: Policy, store: GoalStore) -> None:
        self.home = home
        self.policy = policy
        self.store = store

    def boundary(self, goal: Goal) -> Boundary:
        return self.policy.boundary(Access(chat=goal.conversation, folder=goal.dir))

    def originals(self, goal: Goal) -> Path:
        """The folder with copies of the protected files."""
        return self.home.outputs / f"protected-{goal.baseline}"

    def record(self, tx: Batch, goal: Goal) -> int:
        """Remember the protected files, with copies to restore them from. Returns how many there are."""
        scan = _Scan(self.boundary(goal), goal.protect)
        if len(scan.files) > MAX_FILES or sum(file.real.stat().st_size for file in scan.files if file.real) > MAX_BYTES:
            raise UserError(f"`protect:` matches more than {MAX_FILES:,} files or 1 GB. Narrow it.")
        self.store.save_baseline(tx, goal, scan.digests())
        for name, real, _ in scan.files:
            if real and real.stat().st_size <= MAX_SMALL_FILE_BYTES:
                copy = self.originals(goal) / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(scan.boundary.read(real))
        return len(scan.files)

    def violations(self, goal: Goal) -> list[tuple[str, str]]:
        """Each protected file that was `added`, `changed` or `deleted`."""
        if not goal.protect:
            return []
        before, now = self.store.baseline(goal), _Scan(self.boundary(goal), goal.protect).digests()
        return [
            ("added" if name not in before else "changed" if name in now else "deleted", name)
            for name in sorted(before | now)
            if before.get(name) != now.get(name)
        ]

    def forget(self, tx: Batch, goal: Goal) -> None:
        self.store.delete_baseline(tx, goal)
        shutil.rmtree(self.originals(goal), ignore_errors=True)


class _Scan:
    """The files that match the patterns now. It stops at one more than `MAX_FILES`."""

    def __init__(self, boundary: Boundary, patterns: Sequence[str]) -> None:
        self.boundary = boundary
        self._entries = 0
        matches = self._walk("", [boundary.cwd], [_parts(pattern) for pattern in patterns])
        self.files = list(islice(matches, MAX_FILES + 1))

    def _walk(self, prefix: str, trail: Sequence[Path], patterns: Sequence[Pattern], via: str = "") -> Iterator[Match]:
        """What matches below the last folder of `trail`. A symlink counts, and so does what it leads to."""
        try:
            names = self._list(trail[-1], patterns)
        except OSError:
            yield Match(prefix or ".", None, "unreadable")
            return
        self._entries += len(names)
        if self._entries > MAX_ENTRIES or len(trail) > MAX_DEPTH:
            raise UserError(f"`protect:` has over {MAX_ENTRIES:,} entries or {MAX_DEPTH} levels to search. Narrow it.")
        for name in names:
            rest = _below(patterns, name)
            if not rest or (name in VENDORED and () not in rest and (name,) not in (each[:1] for each in patterns)):
                continue
            real, link = trail[-1] / name, ""
            if real.is_symlink():
                link, real = f"link to {real.readlink()} ", Path(os.path.realpath(real))
            is_open = not (link or real in self.boundary.rights) or self.boundary.right(real) != "none"
            is_folder = is_open and real.is_dir()
            if () in rest and (link or not is_folder):
                yield Match(prefix + name, real if is_open and real.is_file() else None, via + link)
            if is_folder and real not in trail:
                yield from self._walk(f"{prefix}{name}/", [*trail, real], rest, via + link)

    def _list(self, folder: Path, patterns: Sequence[Pattern]) -> list[str]:
        """Bytecode is removed first. Running tests makes it, and Python would run it in place of a protected file."""
        with self.boundary.open(folder) as descriptor:
            names = os.listdir(descriptor)  # noqa: PTH208
            if BYTECODE in names and any(() in _below(patterns, name) for name in names):
                shutil.rmtree(BYTECODE, ignore_errors=True, dir_fd=descriptor)
                with suppress(OSError):  # if it is a symlink
                    os.unlink(BYTECODE, dir_fd=descriptor)
            return sorted(os.listdir(descriptor))  # noqa: PTH208

    def digests(self) -> dict[str, str]:
        return {_printable(name): link + (self._digest(real) if real else "") for name, real, link in self.files}

    def _digest(self, real: Path) -> str:
        try:
            with self.boundary.open(real) as descriptor, open(descriptor, "rb", closefd=False) as file:
                is_huge = os.fstat(descriptor).st_size > MAX_BYTES
                return "huge" if is_huge else hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except (OSError, UserError):
            return "unreadable"


def _parts(pattern: str) -> Pattern:
    """A wildcard with no folder before it matches at any depth."""
    parts = PurePosixPath(pattern).parts
    return ("**", *parts) if "/" not in pattern and "*" in pattern else parts


def _below(patterns: Sequence[Pattern], name: str) -> list[Pattern]:
    """What remains of each pattern inside the entry `name`. An empty pattern matches it and all that it holds."""
    rest: list[Pattern] = []
    for pattern in patterns:
        if not pattern:
            rest.append(pattern)
        elif pattern[0] == "**":
            rest += [pattern, *_below([pattern[1:]], name)]
        elif name == pattern[0] or fnmatchcase(name, pattern[0]):
            rest.append(pattern[1:])
    return list(dict.fromkeys(rest))


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
