"""A version is a file together with the helpers that it names. It is stored by its hash and never changes."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from agentd.errors import UserError, explain
from agentd.safety.boundary import Boundary
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

MAX_FILE_BYTES = 1_000_000


@dataclass(frozen=True)
class Version:
    file: str
    sources: Mapping[str, str]

    @cached_property
    def text(self) -> str:
        return json.dumps({"file": self.file, "sources": self.sources}, sort_keys=True)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


def is_source(name: str) -> bool:
    return name.endswith(".py") and not name.startswith(".") and name.isprintable()


def is_helper(name: str) -> bool:
    return name.startswith("_")


class Versions:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.workspace / "functions"
        self.stored = home.root / "functions"

    def files(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("*.py") if is_source(path.name))

    def exists(self, file: str) -> bool:
        return (self.folder / file).is_symlink() or (self.folder / file).exists()

    def read(self, file: str, changed: Mapping[str, str] = {}) -> Version:
        """As it is in the workspace now, or would be with these files changed.

        Any word that names a helper counts, so no way of importing one is missed.
        """
        sources, wanted = {}, [file]
        while wanted:
            if (name := wanted.pop()) not in sources:
                sources[name] = changed[name] if name in changed else self.text(name)
                helpers = {f"{word}.py" for word in re.findall(r"\b_\w{1,100}\b", sources[name])}
                wanted += (helper for helper in helpers if helper in changed or self.exists(helper))
        return Version(file, sources)

    def store(self, version: Version) -> None:
        try:
            os.utime(self.path(version.id))  # so that no sweep takes it before it is on record
        except FileNotFoundError:
            write_atomically(self.path(version.id), version.text)

    def load(self, id: str) -> Version:
        return Version(**json.loads(self.path(id).read_text()))

    def path(self, id: str) -> Path:
        return self.stored / f"{id}.json"

    def last_used(self) -> dict[str, float]:
        """By the id of each stored version."""
        return {path.stem: path.stat().st_mtime for path in self.stored.glob("*.json")}

    @cached_property
    def _boundary(self) -> Boundary:
        return Boundary.around(self.home)

    def text(self, name: str) -> str:
        # What a link leads to could be changed without the approval that a function needs.
        if (self.folder / name).is_symlink():
            raise UserError(f"{name} is a symbolic link. Put the file itself in functions/.")
        try:
            if len(content := self._boundary.read(self.folder / name)) > MAX_FILE_BYTES:
                raise UserError(f"{name} is larger than {MAX_FILE_BYTES // 10**6} MB. Keep data in a file of its own.")
            return decode_source(content)
        except (OSError, SyntaxError, UnicodeError) as error:
            raise UserError(f"{name} cannot be read as Python source: {explain(error)}.") from None
