"""Finds skills in a folder or a git repository, and copies them."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from agentd.errors import UserError, explain
from agentd.skills.catalog import MAX_FILE_BYTES, Skill, parse, slug

MAX_BYTES, MAX_FILES, CLONE_TIMEOUT = 100_000_000, 5000, 300
GIT_URL = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
# The address of a folder or file as GitHub and GitLab show it.
WEB_URL = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*)")
SKILL_FILE = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
SKIPPED = {".git", "__pycache__", "node_modules", ".venv"}


@contextmanager
def fetch(source: str) -> Iterator[tuple[Path, Path]]:
    """Yields the root folder, which symlinks may not lead out of, and the place in it to look for skills."""
    if not GIT_URL.match(source):
        path = Path(source).expanduser().resolve()
        if not path.exists():
            raise UserError(f"{source} is neither a file, a folder nor a git address.")
        yield path if path.is_dir() else path.parent, path
        return
    page = WEB_URL.fullmatch(source)
    url, branch, inner = page.groups() if page else (source, "", "")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve() / (slug(Path(url).name.removesuffix(".git")) or "skill")
        clone = ["git", "clone", "--quiet", "--depth=1", *([f"--branch={branch}"] if branch else []), "--", url, root]
        try:
            subprocess.run(clone, capture_output=True, errors="replace", timeout=CLONE_TIMEOUT, check=True)
        except subprocess.TimeoutExpired:
            raise UserError(f"The clone took over {CLONE_TIMEOUT} s. Clone it yourself, and add the folder.") from None
        except subprocess.CalledProcessError as error:
            raise UserError(f"git could not clone it: {' '.join(error.stderr.split())}") from None
        yield root, _inside(root, root / inner)


def _inside(root: Path, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root) or not real.exists() or ".git" in real.relative_to(root).parts:
        raise UserError(f"{os.path.relpath(path, root)} is missing, or is a link that leads out of {root.name}.")
    return real


def _skill_files(start: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(start):
        found = [Path(folder, name) for name in names if name.lower() == "skill.md"]
        inner[:] = sorted(set(inner) - SKIPPED)
        yield from found[:1]
        # The walk follows no links. What lies behind one is still added, or named if it leads out of the source.
        for link in filter(Path.is_symlink, (Path(folder, name) for name in inner)):
            if not link.resolve().is_relative_to(start):
                yield from (*link.glob(SKILL_FILE), *link.glob(f"*/{SKILL_FILE}"))


def _candidates(start: Path) -> list[Path]:
    """Beside skills in folders, a loose file counts only if it has front matter. Others are the collection's docs."""
    if start.is_file():
        return [start]
    files = list(_skill_files(start))
    if any(file.parent == start for file in files):
        return files
    loose = (file for file in sorted(start.glob("*.md")) if file.name.lower() != "readme.md")
    return files + [file for file in loose if not files or _has_front_matter(file)]


def _has_front_matter(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as opened:
        return b"---" in opened.read(16).replace(b"\0", b"")
    return True  # so that the failure is named


def find_skills(root: Path, start: Path, only: Sequence[str], skipped: list[str]) -> dict[str, Skill]:
    """Adds to `skipped` each one that is broken or whose name is taken, with the reason."""
    files = _candidates(start)
    wanted, chosen = set(map(slug, only)), dict[str, Skill]()
    folders = {file.parent for file in files if file.name.lower() == "skill.md"}
    for file in files:
        if not wanted and (outer := folders.intersection(file.parent.parents)):
            skipped.append(f"{file.relative_to(root.parent)} is part of {min(outer).name}. Add it alone with --only.")
            continue
        try:
            with _inside(root, file).open("rb") as opened:
                skill = parse(file, opened.read(MAX_FILE_BYTES + 1))
        except (UserError, OSError) as error:
            if not wanted or wanted & {slug(file.stem), slug(file.parent.name)}:
                skipped.append(f"Cannot add {file.relative_to(root.parent)}. {explain(error)}")
            continue
        is_wanted = not wanted or slug(skill.name) in wanted
        if is_wanted and (first := chosen.setdefault(slug(skill.name), skill)) is not skill:
            other = first.path.relative_to(root.parent)
            skipped.append(f"Cannot add {file.relative_to(root.parent)}. {other} has the same name, {skill.name}.")
    if missing := sorted(wanted - chosen.keys()):
        raise UserError("\n".join([*skipped, f"{start.name} has no skill named {', '.join(missing)}."]))
    if not chosen and not skipped:
        raise UserError(f"{start.name} holds no skill: there is no SKILL.md in it.")
    return chosen


def copy(root: Path, source: Path, target: Path) -> None:
    waiting, count, size = [(source, target)], 0, 0
    while waiting:
        source, target = waiting.pop()
        real = _inside(root, source)
        count, size = count + 1, size + real.stat().st_size
        if count > MAX_FILES or size > MAX_BYTES:
            raise UserError(f"A skill may hold at most {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB.")
        if real.is_dir():
            target.mkdir()
            waiting += [(inner, target / inner.name) for inner in real.iterdir() if inner.name not in SKIPPED]
        else:
            shutil.copyfile(real, target)
            target.chmod(0o755 if os.access(real, os.X_OK) else 0o644)
