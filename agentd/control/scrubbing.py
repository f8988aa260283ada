"""Once a value is a secret, its earlier copies are erased, however it was stored: chat, terminal or editor."""

import hmac

from agentd.control.store import ControlStore
from agentd.durable import Batch
from agentd.loop.core import Core
from agentd.loop.erasing import erase
from agentd.safety.secrets import MIN_HIDDEN_LENGTH
from agentd.storage.erasure import MAX_LENGTH


class Scrubber:
    def __init__(self, core: Core, store: ControlStore) -> None:
        self.core = core
        self.secrets = core.secrets
        self.store = store
        self._checked: tuple[int, ...] = (0, 0, 0)  # the version of a file that does not exist

    def scrub(self, tx: Batch) -> None:
        """Start erasing each secret that is new."""
        # Keyed, so that a backup without secrets gives no way to test a guess at one.
        key, done = (self.secrets.get("AGENTD_HTTP__TOKEN") or "").encode(), self.store.scrubbed()
        for name, value in self.secrets.stored().items():
            digest = hmac.new(key, value.encode(errors="replace"), "sha256").hexdigest()
            if MIN_HIDDEN_LENGTH <= len(value) <= MAX_LENGTH and digest not in done:
                erase(self.core, tx, value, replacement=f"[secret {name}]")
                self.store.mark_scrubbed(tx, digest)

    def check(self) -> None:
        """It costs one `stat` while the secrets stay as they are."""
        if (version := self.secrets.version()) != self._checked:
            with self.store.engine.batch() as tx:
                self.scrub(tx)
            self._checked = version
