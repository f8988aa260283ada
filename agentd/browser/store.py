"""Saved sign-ins, in files, and what the processes share about running browsers, in Redis."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from agentd.browser.models import site_of
from agentd.durable import Batch, Engine, new_id
from agentd.errors import UserError
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

REF_TTL = 30 * 86400


class Profiles:
    """The cookies and storage of each site that the agent is signed in to."""

    def __init__(self, home: Home) -> None:
        self.folder = home.local / "browser"

    def path(self, site: str) -> Path:
        return self.folder / f"{quote(site, safe='')}.json"

    def has(self, site: str) -> bool:
        return self.path(site).exists()

    def load(self, site: str) -> Any:
        try:
            return json.loads(self.path(site).read_bytes())
        except (FileNotFoundError, ValueError):  # a damaged one costs a new sign-in, which replaces it
            return None

    def save(self, site: str, profile: dict[str, Any]) -> None:
        if profile != self.load(site):
            write_atomically(self.path(site), json.dumps(profile))

    def all(self) -> dict[str, float]:
        """When each last changed."""
        return {unquote(path.stem): path.stat().st_mtime for path in sorted(self.folder.glob("*.json"))}

    def remove(self, name: str) -> str:
        """A browser that uses the profile notices, and closes."""
        if not self.has(site := site_of(name)):
            known = ", ".join(self.all()) or "no site"
            raise UserError(f"The browser is not signed in to {site}. It is signed in to {known}.")
        self.path(site).unlink()
        return f"Signed out of {site}."


class BrowserStore:
    """A browser runs while its chat's token stays the same, so any process can end it by removing the token."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def issue_token(self, chat: str) -> str | None:
        self.engine.query("HSETNX", "browsers", chat, new_id())
        return self.token(chat)

    def token(self, chat: str) -> str | None:
        token: str | None = self.engine.query("HGET", "browsers", chat)
        return token

    def end(self, tx: Batch, chat: str) -> None:
        tx.redis("HDEL", "browsers", chat)

    def next_ref(self, conversation: str) -> int:
        """References go on counting after a restart, so that an old one never names a new element."""
        return int(self.engine.query("GET", f"browser-ref:{conversation}") or 1)

    def set_next_ref(self, conversation: str, number: int) -> None:
        self.engine.query("SET", f"browser-ref:{conversation}", number, "EX", REF_TTL)
