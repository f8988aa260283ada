"""The owner's edits to memory and skills."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import UserError
from agentd.safety.boundary import PROTECTED_PATHS, Boundary
from agentd.service.app import App
from agentd.storage.text import decode

LARGEST = 1_000_000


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
        self.library = app.memory
        self.history = self.library.history
        self.boundary = Boundary.around(app.home)

    def open(self, path: str) -> Document:
        """A file that does not exist yet reads as empty."""
        real = self._real(path)
        return Document(path, self.boundary.read(real) if real.exists() else b"")

    def save(self, path: str, text: str, stamp: str) -> None:
        """`stamp` is that of the version which was edited."""
        with self.library.logs.lock():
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

    def roll_back(self, path: str, version: str) -> None:
        with self.library.logs.lock():
            self.history.restore(self._real(path), version)

    def _real(self, path: str) -> Path:
        real = self.workspace / path
        is_ours = path.partition("/")[0] in PROTECTED_PATHS and path.lower().endswith(".md") and path.isprintable()
        if not is_ours or real.resolve() != real:
            raise UserError(f"{path!r} is not a Markdown file of the memory or of a skill. Links are not followed.")
        return real
