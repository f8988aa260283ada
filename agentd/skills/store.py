"""Reads the skills of the package and of the workspace, and caches them until their files change."""

import os
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentd.errors import UserError, explain
from agentd.safety.boundary import Boundary
from agentd.skills.catalog import BUNDLED, Catalog, Skill, entry_of, parse, slug, split
from agentd.storage.home import Home

SETTLE_NS = 20_000_000  # a newer file could change again under the same stamp, so it is not cached
Stamp = tuple[str, int, int, int]  # a file's path, inode, size and time of change


class SkillStore:
    def __init__(self, home: Home) -> None:
        self.folder = home.workspace / "skills"
        self._boundary = Boundary.around(home)
        self._lock = threading.Lock()
        self._parsed: dict[Stamp, tuple[Path, Skill | str]] = {}
        self._catalog = Catalog({}, {})
        self._stamps: list[Stamp] | None = None

    def catalog(self) -> Catalog:
        """As the files are now. It costs one `stat` a skill, and reads only those that have changed."""
        with self._lock:
            settled = time.time_ns() - SETTLE_NS
            stamps = [*_stamps(str(BUNDLED)), *_stamps(str(self.folder))]
            if stamps != self._stamps:
                parsed = {stamp: self._parsed.get(stamp) or self._load(stamp) for stamp in stamps}
                self._parsed = {stamp: found for stamp, found in parsed.items() if stamp[-1] < settled}
                self._stamps = stamps if len(parsed) == len(self._parsed) else None
                self._catalog = _catalog_of(list(parsed.values()))
            return self._catalog

    def body(self, skill: Skill) -> str:
        return split(self._boundary.read(skill.path))[1]

    def review(self, saved: Path) -> str | None:
        """What the author of a file that was just saved should know."""
        if self.folder not in saved.parents:
            return None
        entry, catalog = self.folder / saved.relative_to(self.folder).parts[0], self.catalog()
        if error := catalog.broken.get(entry):
            return f"The skill {entry.name} does not load. {error}"
        if not (skill := next((skill for skill in catalog.skills.values() if skill.entry == entry), None)):
            return "This is not a skill: those are skills/NAME/SKILL.md or skills/NAME.md."
        return " ".join([f"The skill {skill.name} is ready.", *skill.advice]) if skill.path == saved else None

    def _load(self, stamp: Stamp) -> tuple[Path, Skill | str]:
        path = Path(stamp[0])
        entry = path if path.parent == self.folder else entry_of(path)
        try:
            # What a link leads to could be private, or could be changed with no approval and no history.
            if path.resolve() != path:
                raise UserError("It is a link, and links are not followed. Copy it in with `agentd skills add`.")
            if path.is_dir():
                raise UserError("It has no SKILL.md.")
            if entry != entry_of(path):
                raise UserError("It needs a folder of its own: skills/NAME/SKILL.md.")
            return entry, parse(path, self._boundary.read(path), stamp[-1] / 1e9)
        except (UserError, OSError) as error:
            return entry, explain(error)


def _catalog_of(found: list[tuple[Path, Skill | str]]) -> Catalog:
    catalog = Catalog({}, {})
    for entry, skill in found:
        if isinstance(skill, str):
            catalog.broken[entry] = skill
            continue
        key = slug(skill.name)
        other = catalog.skills.get(key)
        if other and not other.bundled:
            # Two skills share a name. The one whose file has that name wins, so a copy never displaces the original.
            kept, lost = sorted((other, skill), key=lambda rival: slug(rival.entry.stem) != key)
            catalog.skills[key] = kept
            catalog.broken[lost.entry] = f"Its name, {lost.name}, is taken by {kept.entry.name}. Change its `name:`."
        else:
            catalog.skills[key] = skill
    return catalog


def _stamps(folder: str) -> Iterator[Stamp]:
    """One for each skill's file, or for a folder that lacks one. Paths are strings, as `Path` takes thrice as long."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return
    try:
        for name in sorted(os.listdir(descriptor)):  # noqa: PTH208
            if name[0] not in "._" and name.lower() != "readme.md":
                try:
                    status = os.lstat(inner := f"{name}/SKILL.md", dir_fd=descriptor)
                except OSError:
                    if not (found := _other_file(folder, name)):
                        continue
                    inner, status = found
                yield f"{folder}/{inner}", status.st_ino, status.st_size, status.st_ctime_ns
    finally:
        os.close(descriptor)


def _other_file(folder: str, name: str) -> tuple[str, os.stat_result] | None:
    """For an entry with no `SKILL.md`: that file in another case, or else the entry itself if it may be a skill."""
    with suppress(OSError):
        status = os.lstat(f"{folder}/{name}")
        if stat.S_ISDIR(status.st_mode):
            for file in Path(folder, name).glob("[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"):
                return f"{name}/{file.name}", file.lstat()
        if not stat.S_ISREG(status.st_mode) or name.lower().endswith(".md"):
            return name, status
    return None
