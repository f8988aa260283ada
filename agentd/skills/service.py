"""What the owner does with skills: list, show, add and remove. It needs no daemon."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.safety.history import History
from agentd.skills.catalog import LARGEST, Skill, Skills, parse, slug
from agentd.storage.home import Home

MAX_BYTES, MAX_FILES, CLONE_SECONDS = 100_000_000, 5000, 300
GIT_URL = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
# The address of a folder or file as GitHub and GitLab show it.
BROWSED = re.compile(r"(https?://[^/]+/[^/]+/.+?)(?:/-)?/(?:tree|blob)/([^/]+)/?(.*)")
SKIPPED = {".git", "__pycache__", "node_modules", ".venv"}


class SkillService:
    def __init__(self, home: Home) -> None:
        self.skills = Skills(home)
        self.history = History(home)

    def rows(self, query: str = "") -> list[dict[str, Any]]:
        """Broken skills too, unless there is a query."""
        catalog = self.skills.catalog()
        broken = [
            {"name": entry.name, "source": "broken", "description": problem, "path": str(entry)}
            for entry, problem in catalog.broken.items()
        ]
        return [*map(_row, catalog.search(query)), *([] if query else broken)]

    def show(self, name: str) -> dict[str, Any]:
        skill = self.skills.catalog().find(name)
        return _row(skill) | {"advice": " ".join(skill.advice), "body": self.skills.body(skill)}

    def add(self, source: str, only: Sequence[str] = (), replace: bool = False) -> list[Skill]:
        """Copy in each skill at a path or a git address. A mistake in any of them adds none."""
        folder = self._folder()
        folder.mkdir(exist_ok=True)
        # Neither the catalog nor the history looks into a folder with such a name.
        with _fetched(source) as (root, start), _scratch(folder / f".{os.urandom(6).hex()}.tmp") as drafts:
            found = _chosen(root, start, only)
            present = {key: self._present(key) for key in found}
            if not replace and (taken := [key for key in found if present[key]]):
                raise UserError(f"You already have {', '.join(taken)}. Pass --replace, or pick others with --only.")
            for key, skill in found.items():
                _copy(root, skill.entry, drafts / (key if skill.entry.is_dir() else f"{key}.md"))
            self.history.settle()
            added = sorted(drafts.iterdir())
            replaced = [entry for entries in present.values() for entry in entries]
            for entry in replaced:
                _delete(entry)
            added = [draft.rename(folder / draft.name) for draft in added]
        self.history.commit(f"Add the skill {', '.join(found)}", paths=[*added, *replaced])
        return list(found.values())

    def remove(self, name: str) -> Path:
        entry = self._own(name)
        self.history.settle()
        _delete(entry)
        self.history.commit(f"Remove the skill {entry.name}", paths=[entry])
        return entry

    def locate(self, name: str) -> Path:
        """Where one of the owner's skills is, or was before it was removed."""
        with suppress(UserError):
            return self._own(name)
        for entry in (self.skills.folder / f"{base}{end}" for base in (name, slug(name)) for end in ("", ".md")):
            if entry.parent == self.skills.folder and entry.name != ".." and self.history.log(entry, 1):
                return entry
        return self._own(name)

    def _own(self, name: str) -> Path:
        catalog = self.skills.catalog()
        entry = catalog.find_broken(name) or catalog.find(name).entry
        if entry.parent != self._folder():
            raise UserError(f"{name} comes with agentd. A skill of your own with that name takes its place.")
        return entry

    def _present(self, key: str) -> set[Path]:
        entries = {self.skills.folder / key, self.skills.folder / f"{key}.md"}
        if (skill := self.skills.catalog().skills.get(key)) and not skill.bundled:
            entries.add(skill.entry)
        return set(filter(os.path.lexists, entries))

    def _folder(self) -> Path:
        if self.skills.folder.is_symlink():
            raise UserError(f"{self.skills.folder} is a link, and links are not followed. Make it a folder.")
        return self.skills.folder


def _row(skill: Skill) -> dict[str, Any]:
    source = "bundled" if skill.bundled else "workspace"
    return {"name": skill.name, "source": source, "description": skill.description, "path": str(skill.path)}


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def _fetched(source: str) -> Iterator[tuple[Path, Path]]:
    """The folder that links may not leave, and the place in it to look for skills."""
    if not GIT_URL.match(source):
        if not (path := Path(source).expanduser().resolve()).exists():
            raise UserError(f"{source} is neither a file, a folder nor a git address.")
        yield path if path.is_dir() else path.parent, path
        return
    url, branch, inner = browsed.groups() if (browsed := BROWSED.fullmatch(source)) else (source, "", "")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve() / (slug(Path(url).name.removesuffix(".git")) or "skill")
        clone = ["git", "clone", "--quiet", "--depth=1", *([f"--branch={branch}"] if branch else []), "--", url, root]
        try:
            subprocess.run(clone, capture_output=True, errors="replace", timeout=CLONE_SECONDS, check=True)
        except subprocess.TimeoutExpired:
            raise UserError(f"The clone took over {CLONE_SECONDS} s. Clone it yourself, and add the folder.") from None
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
        inner[:] = [] if found else sorted(set(inner) - SKIPPED)
        yield from found[:1]


def _chosen(root: Path, start: Path, only: Sequence[str]) -> dict[str, Skill]:
    loose = (file for file in sorted(start.glob("*.md")) if file.name.lower() != "readme.md")
    files = [start] if start.is_file() else list(_skill_files(start)) or list(loose)
    wanted, chosen = set(map(slug, only)), dict[str, Skill]()
    for file in files:
        try:
            with _inside(root, file).open("rb") as opened:
                skill = parse(file, opened.read(LARGEST + 1))
        except UserError as problem:
            if wanted and not wanted & {slug(file.stem), slug(file.parent.name)}:
                continue
            others = " Pick the others with --only." * (len(files) > 1)
            raise UserError(f"Cannot add {file.relative_to(root.parent)}. {problem}{others}") from None
        if not wanted or slug(skill.name) in wanted:
            chosen.setdefault(slug(skill.name), skill)
    if missing := sorted(wanted - chosen.keys()):
        raise UserError(f"{start.name} has no skill named {', '.join(missing)}.")
    if not chosen:
        raise UserError(f"{start.name} holds no skill: there is no SKILL.md in it.")
    return chosen


def _copy(root: Path, source: Path, target: Path) -> None:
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


def _delete(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()
