"""Keys and tokens: stored where no tool can see them, and removed from any text that is kept or shown."""

import json
import os
import re
from collections.abc import Mapping

from filelock import FileLock

from agentd.errors import Problem
from agentd.files import read_text, write_atomically
from agentd.home import Home

FROM_ENVIRONMENT = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "BRAVE_API_KEY")
SHORTEST_HIDDEN = 6  # shorter values are too likely to be ordinary words


class Secrets:
    def __init__(self, home: Home, configured: Mapping[str, str | None] | None = None) -> None:
        """`configured` are further values to hide, such as the tokens in the settings."""
        self.path = home.secrets
        environment = {name: os.environ.get(name) for name in FROM_ENVIRONMENT}
        self._fixed = {name: value for name, value in {**environment, **(configured or {})}.items() if value}
        self._version: tuple[int, int] | None = None
        self._stored: dict[str, str] = {}
        self._hidden: list[tuple[str, str]] = []

    def get(self, name: str) -> str | None:
        return self._fixed.get(name) or self.stored().get(name)

    def set(self, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise Problem(f"{name!r} cannot name a secret. Use letters, digits and underscores.")
        if not value.strip():
            raise Problem(f"The value for {name} is empty.")
        with FileLock(f"{self.path}.lock"):
            write_atomically(self.path, json.dumps({**self.stored(), name: value.strip()}, indent=2))

    def version(self) -> tuple[int, int]:
        """Changes whenever the file does."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return 0, 0
        return status.st_ino, status.st_mtime_ns

    def stored(self) -> dict[str, str]:
        if (version := self.version()) != self._version:
            try:
                self._stored = json.loads(read_text(self.path) or "{}")
            except ValueError as error:
                raise Problem(f"{self.path} is not valid JSON: {error}.") from None
            self._hidden = _spellings([*self._stored.items(), *self._fixed.items()])
            self._version = version
        return self._stored

    def redact(self, text: str) -> str:
        self.stored()
        for spelling, name in self._hidden:
            text = text.replace(spelling, f"[secret {name}]")
        return text


def _spellings(secrets: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each value as it is and as JSON writes it, the longest first."""
    spellings = {
        spelling: name
        for name, value in secrets
        for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1])
        if len(value) >= SHORTEST_HIDDEN
    }
    return sorted(spellings.items(), key=lambda pair: -len(pair[0]))
