"""Keys and tokens: stored where no tool can see them, and removed from any text that is kept or shown."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from agentd.errors import Problem
from agentd.files import read_text, write_atomically
from agentd.home import Home
from agentd.providers import KEY_NAMES

FROM_ENVIRONMENT = (*KEY_NAMES, "BRAVE_API_KEY")
SHORTEST_HIDDEN = 6  # shorter values are too likely to be ordinary words


class Secrets:
    def __init__(self, home: Home, configured: Mapping[str, str | None] | None = None) -> None:
        """`configured` are further values to hide, such as the tokens in the settings."""
        self.path = home.secrets
        self.grants_path = home.secrets.with_name("secret-grants.json")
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
        if "\0" in value:
            raise Problem(f"The value for {name} is not text. Encode it, for example with base64.")
        with self._editing(self.path) as values:
            values[name] = value.strip()

    def remove(self, name: str) -> None:
        if name not in self.stored():
            raise Problem(f"No secret named {name} is stored. See `agentd secrets list`.")
        for path in (self.grants_path, self.path):
            with self._editing(path) as entries:
                entries.pop(name, None)

    def grant(self, name: str, to: str) -> None:
        """`to` is `function:NAME`, `command:PROGRAM` or `mcp:SERVER`."""
        if not self.get(name):
            raise Problem(f"There is no secret named {name}. Store it first with `agentd secrets set {name}`.")
        if not re.fullmatch(r"(function|command|mcp):\S.*", to):
            raise Problem(f"A secret cannot go to {to!r}. Name a function:NAME, a command:PROGRAM or an mcp:SERVER.")
        with self._editing(self.grants_path) as grants:
            grants[name] = sorted({*grants.get(name, ()), to})

    def revoke(self, name: str, to: str) -> None:
        with self._editing(self.grants_path) as grants:
            if to not in grants.get(name, ()):
                raise Problem(f"{name} is not granted to {to}. See `agentd secrets list`.")
            grants[name].remove(to)

    def grants(self) -> dict[str, list[str]]:
        """To whom each secret is granted."""
        return _load(self.grants_path)

    def granted(self, to: str) -> dict[str, str]:
        return {name: value for name, holders in self.grants().items() if to in holders and (value := self.get(name))}

    @contextmanager
    def _editing(self, path: Path) -> Iterator[dict[str, Any]]:
        with FileLock(f"{self.path}.lock"):
            entries = _load(path)
            yield entries
            write_atomically(path, json.dumps(entries, indent=2))

    def version(self) -> tuple[int, int]:
        """Changes whenever the file does."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return 0, 0
        return status.st_ino, status.st_mtime_ns

    def stored(self) -> dict[str, str]:
        if (version := self.version()) != self._version:
            self._stored = _load(self.path)
            self._hidden = _spellings([*self._stored.items(), *self._fixed.items()])
            self._version = version
        return self._stored

    def redact(self, text: str) -> str:
        self.stored()
        for spelling, name in self._hidden:
            text = text.replace(spelling, f"[secret {name}]")
        return text


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path).strip() or "{}"))
    except (ValueError, TypeError) as error:
        raise Problem(f"{path} is not a valid JSON object: {error}.") from None


def _spellings(secrets: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each value as it is, and as JSON and a URL write it, the longest first."""
    spellings = {
        spelling: name
        for name, value in secrets
        for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1], quote(value, safe="", errors="replace"))
        if len(value) >= SHORTEST_HIDDEN
    }
    return sorted(spellings.items(), key=lambda pair: -len(pair[0]))
