"""`mcp.json`: read again whenever it changes, and edited for the owner's commands."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentd.errors import UserError
from agentd.mcp.models import Launch, Server, plain
from agentd.safety.secrets import Secrets
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood


@dataclass(frozen=True)
class Listing:
    good: dict[str, Server] = field(default_factory=dict)
    bad: dict[str, str] = field(default_factory=dict)  # why, by name
    fault: str = ""  # of the whole file


class Servers:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self.path = home.root / "mcp.json"
        self.file = LastGood(home, self.path, partial(_listing, self.path))
        # Servers do not start in the workspace, where `npx` would run whatever the model had put there.
        self.folder = home.root / "mcp"
        self.secrets = secrets

    def listing(self) -> Listing:
        try:
            return replace(self.file.load(), fault=self.file.fault())
        except UserError as error:
            return Listing(fault=str(error))

    def active(self) -> dict[str, Server]:
        return {name: server for name, server in self.listing().good.items() if server.enabled and not server.disabled}

    def find(self, name: str) -> Server:
        if server := self.active().get(name):
            return server
        listing = self.listing()
        if listing.fault or name in listing.bad:
            raise UserError(listing.fault or self._wrong(name, listing.bad[name]))
        if name in listing.good:
            raise UserError(f"The MCP server {name} is disabled in {self.path}.")
        raise UserError(
            f"There is no MCP server named {name!r}. The servers are: {', '.join(self.active()) or 'none'}."
        )

    def launch(self, server: Server) -> Launch:
        try:
            return server.launch(self.secrets.granted(f"mcp:{server.name}"), self.folder / server.name)
        except UserError as error:
            raise UserError(self._wrong(server.name, str(error))) from None

    def _wrong(self, name: str, why: str) -> str:
        return f"The MCP server {name} in {self.path} cannot be used. {why}"

    def note_start(self, name: str, failure: str | None) -> None:
        """In a file, where every process sees it and `agentd mcp test` can clear it with no daemon."""
        with suppress(OSError):
            if failure:
                write_atomically(self._failure(name), self.secrets.redact(failure))
            else:
                self._failure(name).unlink()

    def _failure(self, name: str) -> Path:
        return self.folder / f".{name}.failed"

    def problem(self, name: str) -> str:
        try:
            self.launch(self.find(name))
        except UserError as error:
            return str(error)
        with suppress(FileNotFoundError):
            if self._failure(name).stat().st_mtime >= self.path.stat().st_mtime:
                return f"{read_text(self._failure(name))} Try `agentd mcp test {name}`."
        return ""

    def problems(self) -> list[str]:
        """Of single servers. A fault of the whole file is `file.fault()`."""
        return list(filter(None, map(self.problem, [*self.listing().bad, *self.active()])))

    def rows(self) -> list[dict[str, Any]]:
        """For the owner to read, without `env` and `headers`, which may hold keys."""
        listing, active = self.listing(), self.active()
        if listing.fault:
            raise UserError(listing.fault)
        rows: list[dict[str, Any]] = []
        for name, server in listing.good.items():
            problem = self.problem(name) if name in active else ""
            rows.append(
                {
                    "name": name,
                    "state": "problem" if problem else "ok" if name in active else "disabled",
                    "target": self.secrets.redact(server.url or " ".join([server.command, *server.args])),
                    "read_only": server.readonly,
                    "functions": server.functions,
                    "secrets": sorted(self.secrets.granted(f"mcp:{name}")),
                    "problem": problem,
                }
            )
        return rows + [{"name": name, "state": "problem", "problem": self.problem(name)} for name in listing.bad]

    def add(self, name: str, entry: dict[str, Any]) -> None:
        Server.parse(name, entry)
        with self._editing() as entries:
            if name in entries:
                raise UserError(f"There is already a server named {name}. `agentd mcp remove {name}` removes it.")
            entries[name] = entry

    def remove(self, name: str) -> None:
        with self._editing() as entries:
            if name not in entries:
                self.find(name)
            del entries[name]
        # Or the next server of that name would get them.
        for secret in self.secrets.granted(f"mcp:{name}"):
            self.secrets.revoke(secret, f"mcp:{name}")

    def grant(self, name: str, function: str, tools: Sequence[str]) -> None:
        """Let a function call these tools too; with none named, all of them."""
        with self._grants(name) as grants:
            before = grants.get(function) or []
            grants[function] = True if not tools or before is True else sorted({*before, *tools})

    def revoke(self, name: str, function: str) -> None:
        with self._grants(name) as grants:
            if not grants.pop(function, None):
                raise UserError(f"The function {function} has no grant for {name}. See `agentd mcp list`.")

    @contextmanager
    def _grants(self, name: str) -> Iterator[dict[str, Any]]:
        with self._editing() as entries:
            grants = dict((self.listing().good.get(name) or self.find(name)).functions)
            yield grants
            entries[name][_spelling(entries[name], "functions")] = grants

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        with FileLock(f"{self.path}.lock"):
            document, entries = _parse(self.path, self.file.text())
            yield entries
            self.file.save(json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def _listing(path: Path, text: str) -> Listing:
    _, entries = _parse(path, text)
    listing = Listing()
    for name, entry in entries.items():
        try:
            listing.good[name] = Server.parse(name, entry)
        except UserError as error:
            listing.bad[name] = str(error)
    return listing


def _parse(path: Path, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The whole document, and the entries in it."""
    try:
        document = json.loads(text if text.strip() else "{}", object_pairs_hook=_once_each)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    if document == {}:
        document["mcpServers"] = {}
    entries = document.get(_spelling(document, "mcpservers", "servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise UserError(f'{path} must have the shape {{"mcpServers": {{"NAME": {{…}}}}}}.')
    return document, entries


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {twice[0]!r} appears twice")
    return dict(pairs)


def _spelling(table: dict[str, Any], *wanted: str) -> str:
    return next((key for one in wanted for key in table if plain(key) == one), wanted[0])
