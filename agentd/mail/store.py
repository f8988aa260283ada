"""The accounts, in `mail.json`, and what is known of their mail, in Redis. No message is stored."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from agentd.durable import Batch, Conflict, Engine
from agentd.durable.events import MAIL_RECEIVED
from agentd.mail.models import Account, Cursor, Folder, digest
from agentd.storage.accounts import AccountList
from agentd.storage.home import Home

MAX_REMEMBERED = 5000
DAY = 86400


class AccountFile(AccountList[Account]):
    def __init__(self, home: Home) -> None:
        super().__init__(home, "mail.json", list[Account], lambda account: account.address, "agentd mail add")


class MailStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.query = engine.query

    def put_folder(self, folder: Folder) -> None:
        self.query("HSETNX", "mail:folders", folder.tag, folder.model_dump_json())

    def folder(self, tag: str) -> Folder | None:
        stored = self.query("HGET", "mail:folders", tag)
        return Folder.model_validate_json(stored) if stored else None

    def cursor(self, account: Account) -> Cursor | None:
        """None also if it dates from before the account was removed and added again."""
        stored = self.query("HGET", "mail:cursors", account.address)
        cursor = Cursor.model_validate_json(stored) if stored else None
        return cursor if cursor and cursor.at >= account.start.at else None

    def set_cursor(self, account: Account, cursor: Cursor) -> None:
        self.query("HSET", "mail:cursors", account.address, cursor.model_dump_json())

    def is_announced(self, account: Account, fingerprint: str) -> bool:
        return self.query("ZSCORE", f"mail:seen:{account.address}", fingerprint) is not None

    def announce(self, account: Account, fingerprint: str, event: dict[str, Any]) -> None:
        """Emit the event, unless any process has done so for this message."""
        key = f"mail:seen:{account.address}"
        with suppress(Conflict), self.engine.batch() as tx:
            tx.require("ZADD", key, "NX", self.engine.now(), fingerprint)
            tx.redis("ZREMRANGEBYRANK", key, 0, -MAX_REMEMBERED - 1)
            tx.emit(MAIL_RECEIVED, event)

    def skip(self, account: Account, fingerprints: Iterable[str]) -> None:
        with self.engine.batch() as tx:
            for fingerprint in fingerprints:
                tx.redis("ZADD", f"mail:seen:{account.address}", 0, fingerprint)

    def add_own(self, tx: Batch, message_id: str) -> None:
        tx.redis("ZADD", "mail:sent", self.engine.now(), digest(message_id))
        tx.redis("ZREMRANGEBYRANK", "mail:sent", 0, -MAX_REMEMBERED - 1)

    def is_own(self, message_id: str) -> bool:
        return self.query("ZSCORE", "mail:sent", digest(message_id)) is not None

    def unasked_today(self, recipient: str) -> int:
        return int(self.query("GET", self._unasked_key(recipient)) or 0)

    def count_unasked(self, tx: Batch, recipient: str) -> None:
        tx.redis("INCR", key := self._unasked_key(recipient))
        tx.redis("EXPIRE", key, DAY)

    def _unasked_key(self, recipient: str) -> str:
        return f"mail:unasked:{digest(recipient, self.engine.now() // DAY)}"

    def error(self, account: Account) -> str:
        return str(self.query("HGET", "mail:errors", account.address) or "")

    def set_error(self, account: Account, error: str) -> None:
        self.query("HSET", "mail:errors", account.address, self.engine.redact(error))
        if not error:
            self.query("HDEL", "mail:told", account.address)

    def require_untold(self, tx: Batch, account: Account) -> None:
        """The batch is stored only if it is the first to tell of the account's dead sign-in."""
        tx.require("HSETNX", "mail:told", account.address, 1)
