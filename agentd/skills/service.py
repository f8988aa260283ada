"""What the owner does with skills: list, show, add and remove. It needs no daemon."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from agentd.errors import UserError, explain
from agentd.safety.history import History, Revision
from agentd.skills import sources
from agentd.skills.catalog import Skill, slug
from agentd.skills.store import SkillStore
from agentd.storage.home import Home

MAX_NAMED = 20  # broken skills in `status`


class SkillService(SkillStore):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.history = History(home)

    def rows(self, query: str = "") -> list[dict[str, Any]]:
        """The skills that match. With no query, all of them, including the broken ones."""
        catalog = self.catalog()
        broken = [
            {"name": entry.name, "source": "broken", "description": error, "path": str(entry)}
            for entry, error in catalog.broken.items()
        ]
        return [*map(_row, catalog.search(query)), *([] if query else broken)]

    def show(self, name: str) -> dict[str, Any]:
        skill = self.catalog().find(name)
        return _row(skill) | {"advice": " ".join(skill.advice), "body": self.body(skill)}

    def add(self, source: str, only: Sequence[str] = (), replace: bool = False) -> tuple[list[Skill], list[str]]:
        """Copy in each good skill at a path or a git address. Returns those, and why each other one was skipped."""
        folder, skipped = self._folder(), list[str]()
        folder.mkdir(exist_ok=True)
        with sources.fetch(source) as (root, start), _scratch(folder) as drafts:
            found = sources.find_skills(root, start, only, skipped)
            present = {key: self._present(key) for key in found}
            for key, skill in list(found.items()):
                draft = drafts / (key if skill.entry.is_dir() else f"{key}.md")
                try:
                    if present[key] and not replace:
                        raise UserError(f"You already have {key}. `agentd skills add --replace` overwrites it.")
                    sources.copy(root, skill.entry, draft)
                except (UserError, OSError) as error:
                    skipped.append(f"Cannot add {skill.name}. {explain(error)}")
                    del found[key], present[key]
                    if draft.exists():
                        _delete(draft)
            if not found:
                raise UserError("\n".join(skipped))
            self.history.settle()
            added = sorted(drafts.iterdir())
            replaced = [entry for entries in present.values() for entry in entries]
            for entry in replaced:
                _delete(entry)
            added = [draft.rename(folder / draft.name) for draft in added]
        self.history.commit(f"Add the skill {', '.join(found)}", paths=[*added, *replaced])
        return list(found.values()), skipped

    def remove(self, name: str) -> Path:
        entry = self._own(name)
        self.history.settle()
        _delete(entry)
        self.history.commit(f"Remove the skill {entry.name}", paths=[entry])
        return entry

    def versions(self, name: str, limit: int = 20) -> list[Revision]:
        return self.history.log(self.locate(name), limit)

    def rollback(self, name: str, revision: str | None = None) -> str:
        """Put back a version of a skill, by default the one before. Returns its id."""
        return self.history.restore(self.locate(name), revision)

    def problems(self) -> list[str]:
        found = [f"The skill {entry.name} does not load. {why}" for entry, why in self.catalog().broken.items()]
        more = f"{len(found) - MAX_NAMED} more skills do not load: see `agentd skills list`."
        return found if len(found) <= MAX_NAMED else [*found[:MAX_NAMED], more]

    def locate(self, name: str) -> Path:
        """Where one of the owner's skills is, or was before it was removed."""
        with suppress(UserError):
            return self._own(name)
        for entry in (self.folder / f"{base}{end}" for base in (name, slug(name)) for end in ("", ".md")):
            if entry.parent == self.folder and entry.name != ".." and self.history.log(entry, 1):
                return entry
        return self._own(name)

    def _own(self, name: str) -> Path:
        catalog = self.catalog()
        entry = catalog.find_broken(name) or catalog.find(name).entry
        if entry.parent != self._folder():
            raise UserError(f"{name} comes with agentd. A skill of your own with that name takes its place.")
        return entry

    def _present(self, key: str) -> set[Path]:
        entries = {self.folder / key, self.folder / f"{key}.md"}
        if (skill := self.catalog().skills.get(key)) and not skill.bundled:
            entries.add(skill.entry)
        return set(filter(os.path.lexists, entries))

    def _folder(self) -> Path:
        if self.folder.is_symlink():
            raise UserError(f"{self.folder} is a link, and links are not followed. Make it a folder.")
        return self.folder


def _row(skill: Skill) -> dict[str, Any]:
    source = "bundled" if skill.bundled else "workspace"
    return {"name": skill.name, "source": source, "description": skill.description, "path": str(skill.path)}


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    """A temporary folder, with a name that the catalog and the history both ignore."""
    folder = parent / f".{os.urandom(6).hex()}.tmp"
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _delete(entry: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.rmtree(entry)
    else:
        entry.unlink()
