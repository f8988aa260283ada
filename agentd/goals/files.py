"""A goal's files: whether the protected ones are as they were, and whether any have changed."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from agentd.app import App
from agentd.durable import Batch
from agentd.errors import Problem
from agentd.goals.state import Goal
from agentd.safety.access import Access
from agentd.safety.boundary import Boundary

Pattern = tuple[str, ...]
MOST_FILES, MOST_BYTES, DEEPEST = 20_000, 1_000_000_000, 60
READ_WHOLE = 1_000_000  # bytes: a larger file is not copied, and progress in it is told from its size and time
VENDORED = (".git", "node_modules", ".venv")
BYTECODE = "__pycache__"


class Found(NamedTuple):
    name: str  # relative to the goal's folder
    real: Path | None  # None unless it is a file
    link: str = ""


class Files:
    def __init__(self, app: App, goal: Goal) -> None:
        self.app = app
        self.goal = goal
        self.boundary = app.policy.boundary(Access(chat=goal.conversation, folder=goal.dir))

    def record(self, tx: Batch) -> int:
        """Remember the protected files, with copies to restore them from. Returns how many there are."""
        files = self._protected()
        if len(files) > MOST_FILES or sum(file.real.stat().st_size for file in files if file.real) > MOST_BYTES:
            raise Problem(f"`protect:` matches more than {MOST_FILES:,} files or 1 GB. Narrow it.")
        tx.redis("SET", f"goal-baseline:{self.goal.baseline}", json.dumps(self._digests(files)))
        for name, real, _ in files:
            if real and real.stat().st_size <= READ_WHOLE and not self.app.policy.is_outside(real):
                (copy := originals(self.app, self.goal) / name).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self.boundary.read(real))
        return len(files)

    def violations(self) -> list[tuple[str, str]]:
        """Each protected file that was `added`, `changed` or `deleted`."""
        if not self.goal.protect:
            return []
        before = json.loads(self.app.engine.query("GET", f"goal-baseline:{self.goal.baseline}"))
        now = self._digests(self._protected(tidy=True))
        return [
            ("added" if name not in before else "changed" if name in now else "deleted", name)
            for name in sorted(before | now)
            if before.get(name) != now.get(name)
        ]

    def mark(self) -> str:
        """A digest of the folder, without the caches and notes that change by themselves."""
        digest = hashlib.sha256()
        logs = self.boundary.workspace / "memory"
        for folder, folders, names, descriptor in os.fwalk(self.boundary.cwd):
            folders[:] = sorted(name for name in folders if not _is_noise(name) and Path(folder, name) != logs)
            for name in sorted(names):
                with suppress(OSError):
                    digest.update(os.fsencode(f"{folder}/{name} {_glance(name, descriptor)}"))
        return digest.hexdigest()[:16]

    def _protected(self, tidy: bool = False) -> list[Found]:
        patterns = [_parts(pattern) for pattern in self.goal.protect]
        return list(islice(_walk(self.boundary, "", [self.boundary.cwd], patterns, tidy), MOST_FILES + 1))

    def _digests(self, files: Sequence[Found]) -> dict[str, str]:
        return {_printable(name): link + (self._digest(real) if real else "") for name, real, link in files}

    def _digest(self, real: Path) -> str:
        try:
            with self.boundary.open(real) as descriptor, open(descriptor, "rb", closefd=False) as file:
                is_huge = os.fstat(descriptor).st_size > MOST_BYTES
                return "huge" if is_huge else hashlib.file_digest(file, "sha256").hexdigest()[:32]
        except (OSError, Problem):
            return "unreadable"


def originals(app: App, goal: Goal) -> Path:
    return app.home.outputs / f"protected-{goal.baseline}"


def forget(app: App, tx: Batch, goal: Goal) -> None:
    tx.redis("DEL", f"goal-baseline:{goal.baseline}")
    shutil.rmtree(originals(app, goal), ignore_errors=True)


def _walk(
    boundary: Boundary, prefix: str, trail: Sequence[Path], patterns: Sequence[Pattern], tidy: bool
) -> Iterator[Found]:
    """What matches below the last folder of `trail`. A symlink counts, and so does what a command reaches by it."""
    try:
        with boundary.open(trail[-1]) as descriptor:
            names = sorted(os.listdir(descriptor))  # noqa: PTH208
            # Running tests makes bytecode, which cannot be ignored either: Python would run it in place of the source.
            if tidy and BYTECODE in names and any(() in _below(patterns, name) for name in names):
                shutil.rmtree(BYTECODE, ignore_errors=True, dir_fd=descriptor)
                names = sorted(os.listdir(descriptor))  # noqa: PTH208
    except (OSError, Problem):
        yield Found(prefix or ".", None, "unreadable")
        return
    for name in names:
        rest, real, link = _below(patterns, name), trail[-1] / name, ""
        is_named = () in rest or any(pattern[:1] == (name,) for pattern in patterns)
        if not rest or (name == BYTECODE and not tidy) or (name in VENDORED and not is_named):
            continue
        if real.is_symlink():
            link, real = f"link to {real.readlink()} ", Path(os.path.realpath(real))
        is_open = boundary.right(real) != "none"
        is_folder = is_open and real.is_dir()
        if () in rest and (link or not is_folder):
            yield Found(prefix + name, real if is_open and real.is_file() else None, link)
        if is_folder and len(trail) > DEEPEST:
            yield Found(prefix + name, None, "too deep")
        elif is_folder and real not in trail:
            yield from _walk(boundary, f"{prefix}{name}/", [*trail, real], rest, tidy)


def _parts(pattern: str) -> Pattern:
    """A wildcard with no folder before it matches at any depth."""
    parts = PurePosixPath(pattern).parts
    return ("**", *parts) if "/" not in pattern and "*" in pattern else parts


def _below(patterns: Sequence[Pattern], name: str) -> list[Pattern]:
    """What is left of the patterns below an entry. An empty one has matched, and matches all below."""
    rest: list[Pattern] = []
    for pattern in patterns:
        if not pattern:
            rest.append(pattern)
        elif pattern[0] == "**":
            rest += [pattern, *_below([pattern[1:]], name)]
        elif name == pattern[0] or fnmatchcase(name, pattern[0]):
            rest.append(pattern[1:])
    return list(dict.fromkeys(rest))


def _is_noise(folder: str) -> bool:
    return folder in VENDORED or folder == BYTECODE or folder.endswith("_cache")


def _glance(name: str, folder: int) -> object:
    """By content, so that saving the same text again is not progress."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        facts = os.fstat(descriptor)
        if facts.st_size > READ_WHOLE:
            return facts.st_size, facts.st_mtime
        return hashlib.sha256(os.read(descriptor, facts.st_size)).hexdigest()
    finally:
        os.close(descriptor)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
