"""The owner's edits to memory and skills."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import UserError
from agentd.loop.conversations import MAX_FILE_LENGTH, PRIVATE_FILES, PUBLIC_FILES
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.service.app import App
from agentd.skills.catalog import slug
from agentd.storage.text import decode

LARGEST = 1_000_000
MAX_SKILL_NAME_LENGTH = 64


@dataclass(frozen=True)
class Document:
    path: str  # in the workspace
    content: bytes

    @property
    def text(self) -> str:
        return decode(self.content).text

    @property
    def stamp(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]

    @property
    def is_editable(self) -> bool:
        """A browser would lose bytes that are not text, and would make a wrong guess at the encoding permanent."""
        decoded = decode(self.content)
        return len(self.content) <= LARGEST and not decoded.is_guess and not {"\ufffd", "\0"} & set(decoded.text)


class Documents:
    def __init__(self, app: App) -> None:
        self.workspace = app.home.workspace
        self.memory = app.memory
        self.skills = app.skills
        self.history = self.memory.history
        self.boundary = Boundary.around(app.home)

    def open(self, path: str) -> Document:
        """A file that does not exist yet reads as empty."""
        real = self._real(path)
        return Document(path, self.boundary.read(real) if real.exists() else b"")

    def save(self, path: str, text: str, stamp: str) -> None:
        """`stamp` is that of the version which was edited."""
        with self.memory.logs.lock():
            old, content = self.open(path), text.encode()
            if old.stamp != stamp:
                raise UserError(f"{path} has changed since you opened it. Copy your text, then load the page again.")
            if not old.is_editable or len(content) > LARGEST:
                raise UserError("Only UTF-8 text of up to 1 MB can be saved here. Use an editor.")
            self.history.settle(path)
            self.boundary.write(
                self._real(path), content.replace(b"\n", b"\r\n") if b"\r\n" in old.content else content
            )
            self.history.commit("Edited in the console", paths=[path])

    def warning(self, document: Document) -> str:
        """What will not reach the model as it is written, if anything."""
        path, length, budget = document.path, len(document.text), self.memory.settings.memory.budget
        size = f"{path} has {length:,} characters"
        if path in (*PUBLIC_FILES, *PRIVATE_FILES) and length > MAX_FILE_LENGTH:
            return f"{size}. The model is given only {MAX_FILE_LENGTH:,}, so its middle is left out. Shorten it."
        if path == "MEMORY.md" and length > budget:
            fix = "Shorten it, or raise memory.budget in Settings."
            return f"{size}, over its budget of {budget:,}, so distilling will merge or archive entries. {fix}"
        return ""

    def create_skill(self, name: str, description: str, instructions: str) -> str:
        """Returns the path of its file."""
        key, description = slug(name), " ".join(description.split())
        if not 0 < len(key) <= MAX_SKILL_NAME_LENGTH:
            raise UserError(f"Give the skill a name of up to {MAX_SKILL_NAME_LENGTH} letters, digits and hyphens.")
        if not description or not instructions.strip():
            raise UserError("Say when the skill is used, and what the agent should do.")
        new, catalog = self.open(f"skills/{key}/SKILL.md"), self.skills.catalog()
        if new.content or key in catalog.skills or catalog.find_broken(key):
            raise UserError(f"There is already a skill named {key}. Choose another name.")
        fields = (
            f"{field}: {json.dumps(text, ensure_ascii=False)}"
            for field, text in (("name", key), ("description", description))
        )
        self.save(new.path, "\n".join(["---", *fields, "---", "", instructions.strip(), ""]), new.stamp)
        return new.path

    def roll_back(self, path: str, version: str) -> None:
        with self.memory.logs.lock():
            self.history.restore(self._real(path), version)

    def _real(self, path: str) -> Path:
        real = self.workspace / path
        is_ours = path.partition("/")[0] in PROTECTED_PATHS and path.lower().endswith(".md") and path.isprintable()
        if not is_ours or real.resolve() != real:
            raise UserError(f"{path!r} is not a Markdown file of the memory or of a skill. Links are not followed.")
        return real
