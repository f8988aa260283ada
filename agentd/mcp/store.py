"""The configured servers: how to reach each, what is wrong with it, and the owner's edits to `mcp.json`."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentd.errors import UserError
from agentd.mcp.file import Listing, ServersFile, has_comments, parse, spelling
from agentd.mcp.models import Launch, Server
from agentd.safety.oauth.service import SignIns
from agentd.safety.secrets import Secrets
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import REPLACED, Home


def sign_in_name(server: str) -> str:
    return f"mcp:{server}"


class Servers:
    def __init__(self, home: Home, secrets: Secrets, allow_private: Sequence[str] = ()) -> None:
        self.file = ServersFile(home)
        self.path = self.file.path
        # Servers do not start in the workspace, where `npx` would run whatever the model had put there.
        self.folder = home.root / "mcp"
        self.secrets = secrets
        self.sign_ins = SignIns(home)
        self.allow_private = allow_private

    def listing(self) -> Listing:
        return self.file.listing()

    def active(self) -> dict[str, Server]:
        return {name: server for name, server in self.listing().good.items() if server.enabled and not server.disabled}

    def find(self, name: str) -> Server:
        if server := self.active().get(name):
            return server
        listing = self.listing()
        if listing.fault or name in listing.bad:
            raise UserError(listing.fault or listing.bad[name])
        if name in listing.good:
            raise UserError(f"The MCP server {name} is disabled in {self.path}.")
        raise UserError(
            f"There is no MCP server named {name!r}. The servers are: {', '.join(self.active()) or 'none'}."
        )

    def launch(self, server: Server) -> Launch:
        try:
            launch = server.launch(self.secrets.granted(f"mcp:{server.name}"), self.folder / server.name)
        except UserError as error:
            raise UserError(f"The MCP server {server.name} in {self.path} cannot be used. {error}") from None
        if not server.may_sign_in:
            return launch
        return launch.model_copy(update={"signed_in": self.sign_ins.store.get(sign_in_name(server.name)).since})

    def record_start(self, name: str, failure: str | None) -> None:
        """A failure is kept in a file, so every process sees it and `agentd mcp test` can clear it with no daemon."""
        with suppress(OSError):
            if failure:
                write_atomically(self._failure(name), self.secrets.redact(failure))
            else:
                self._failure(name).unlink()

    def _failure(self, name: str) -> Path:
        return self.folder / f".{name}.failed"

    def problem(self, name: str) -> str:
        if wrong := self.listing().bad.get(name):
            return wrong
        if ended := self.sign_ins.ended().get(sign_in_name(name)):
            return ended
        try:
            self.launch(self.find(name))
        except UserError as error:
            return str(error)
        with suppress(FileNotFoundError):
            if self._failure(name).stat().st_mtime >= self.path.stat().st_mtime:
                return f"{read_text(self._failure(name))} Try `agentd mcp test {name}`."
        return ""

    def problems(self) -> list[str]:
        """Why servers cannot start. Mistakes in the file itself are in `file.fault()`; sign-ins report their own."""
        wrong, ended = self.listing().bad, self.sign_ins.ended()
        names = [name for name in self.active() if name not in wrong and sign_in_name(name) not in ended]
        return list(filter(None, map(self.problem, names)))

    def rows(self) -> list[dict[str, Any]]:
        """For the owner to read, without `env` and `headers`, which may hold keys."""
        listing, active = self.listing(), self.active()
        if listing.fault:
            raise UserError(listing.fault)
        rows: list[dict[str, Any]] = []
        for name, server in listing.good.items():
            problem = self.problem(name) if name in active or name in listing.bad else ""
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
        unusable = [name for name in listing.bad if name not in listing.good]
        return rows + [{"name": name, "state": "problem", "problem": listing.bad[name]} for name in unusable]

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
        # Revoke its secrets, or the next server of that name would get them.
        for secret in self.secrets.granted(f"mcp:{name}"):
            self.secrets.revoke(secret, f"mcp:{name}")

    def grant(self, name: str, function: str, tools: Sequence[str]) -> None:
        """Let a function call these tools too; with none named, all of them."""
        with self._grants(name) as grants:
            before = grants.get(function) or []
            grants[function] = True if not tools or before is True else sorted({*before, *tools})

    def granted_to(self, function: str) -> list[str]:
        return [name for name, server in self.listing().good.items() if server.functions.get(function)]

    def revoke(self, name: str, function: str) -> None:
        with self._grants(name) as grants:
            if not grants.pop(function, None):
                raise UserError(f"The function {function} has no grant for {name}. See `agentd mcp list`.")

    @contextmanager
    def _grants(self, name: str) -> Iterator[dict[str, Any]]:
        with self._editing() as entries:
            listing = self.listing()
            if name in listing.bad:  # or the last good version's grants would overwrite the owner's edit
                raise UserError(listing.bad[name])
            grants = dict((listing.good.get(name) or self.find(name)).functions)
            yield grants
            entries[name][spelling(entries[name], "functions")] = grants

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        with FileLock(f"{self.path}.lock"):
            document, entries = parse(self.path, text := self.file.text())
            yield entries
            if has_comments(text):  # they do not survive the rewrite
                write_atomically(self.path.with_name(f"{REPLACED}{time.time_ns()}-{self.path.name}"), text)
            self.file.save(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
