"""Reads `mcp.json`. A wrong file, or a wrong entry in it, keeps its last good version."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.mcp.models import Server, normalize_key
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood


@dataclass(frozen=True)
class Listing:
    good: dict[str, Server] = field(default_factory=dict)  # includes the last good version of a wrong entry
    bad: dict[str, str] = field(default_factory=dict)  # what is wrong with an entry, by name
    fault: str = ""  # what is wrong with the whole file


class ServersFile(LastGood[Listing]):
    def __init__(self, home: Home) -> None:
        super().__init__(home, home.root / "mcp.json", self._listing)

    def listing(self) -> Listing:
        try:
            return replace(self.load(), fault=super().fault())
        except UserError as error:
            return Listing(fault=str(error))

    def fault(self) -> str:
        """What is wrong with the file or with its entries."""
        listing = self.listing()
        return listing.fault or " ".join(listing.bad.values())

    def _listing(self, text: str) -> Listing:
        listing = Listing()
        for name, entry in parse(self.path, text)[1].items():
            try:
                listing.good[name] = Server.parse(name, entry)
            except UserError as error:
                if previous := self._previous(name):
                    listing.good[name] = previous
                    outcome = f"is wrong. {error} Its last good version stays in use until you fix it."
                else:
                    outcome = f"cannot be used. {error}"
                listing.bad[name] = f"The MCP server {name} in {self.path} {outcome}"
        return listing

    def _previous(self, name: str) -> Server | None:
        with suppress(UserError, OSError):
            _, entries = parse(self.path, self._copy.read_text(encoding="utf-8"))
            return Server.parse(name, entries.get(name))
        return None

    def _keep(self, text: str) -> None:
        """The copy holds the entries that are in use, so a wrong one never replaces its last good version."""
        in_use = {name: server.model_dump(exclude_defaults=True) for name, server in self._listing(text).good.items()}
        super()._keep(json.dumps({"mcpServers": in_use}))


def parse(path: Path, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The whole document, and the entries in it."""
    try:
        document = _load(text if text.strip() else "{}")
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None
    if document == {}:
        document["mcpServers"] = {}
    entries = _entries(document) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise UserError(f'{path} must have the shape {{"mcpServers": {{"NAME": {{…}}}}}}.')
    return document, entries


def has_comments(text: str) -> bool:
    return "/" in re.sub(r'"(?:[^"\\]|\\.)*"', "", text)


def _load(text: str) -> Any:
    """Editors allow comments and trailing commas. JSON5 covers both, but is slow to load and to run."""
    with suppress(json.JSONDecodeError):
        return json.loads(text, object_pairs_hook=_without_duplicates)
    import json5

    return json5.loads(text, object_pairs_hook=_without_duplicates)


def _entries(document: dict[str, Any]) -> Any:
    """Under `mcpServers`; under VS Code's `servers`, which its settings put in `mcp`; or bare, as in Claude Code."""
    if (key := spelling(document, "mcpservers", "servers")) in document:
        return document[key]
    if isinstance(document.get("mcp"), dict) and "servers" in document["mcp"]:
        return document["mcp"]["servers"]
    keys = {normalize_key(key) for entry in document.values() if isinstance(entry, dict) for key in entry}
    return document if keys & {"command", "url", "serverurl", "httpurl"} else None


def _without_duplicates(given: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(given)
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} appears twice")
    return dict(pairs)


def spelling(table: dict[str, Any], *wanted: str) -> str:
    """How the table spells the first of these keys that it has."""
    return next((key for one in wanted for key in table if normalize_key(key) == one), wanted[0])
