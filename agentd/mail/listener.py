"""Watches each inbox with IDLE, and emits `mail.received` once for each new message."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from agentd.durable import Conflict
from agentd.durable.signals import backoff
from agentd.errors import UserError, explain
from agentd.loop.store.chats import Chats
from agentd.mail import query
from agentd.mail.mailbox import Fetched, Mailbox
from agentd.mail.models import INBOX, Account, Cursor, Folder, SignInRefused, digest
from agentd.mail.service import MailService
from agentd.safety.oauth.models import SignInNeeded

IDLE_SECONDS = 60  # after which the inbox is checked anyway, which also detects a dead connection
MAX_RECONNECT_SECONDS = 30
REFUSED_SECONDS = 900  # providers lock an account that is tried often with a wrong password
CLOCK_SKEW = 300
DAY = 86400
BATCH = 200
EVENT_BYTES = 200_000
EVENT_TEXT_LENGTH = 4000

log = logging.getLogger(__name__)


class Listener:
    def __init__(self, mail: MailService, chats: Chats, account: Account, goes_on: Callable[[], bool]) -> None:
        self.mail = mail
        self.store = mail.store
        self.chats = chats
        self.account = account
        self.goes_on = goes_on
        self.failures = 0

    def start(self) -> threading.Thread:
        thread = threading.Thread(target=self._run_until_error, name="mail", daemon=True)
        thread.start()
        return thread

    def _run_until_error(self) -> None:
        try:
            self._run()
        except Exception as error:  # Redis is away, and a new listener is started once it is back
            log.warning("Stopped listening for mail: %s", explain(error))

    def _run(self) -> None:
        while self.goes_on():
            try:
                self._listen()
            except Exception as error:
                deadline = time.monotonic() + self._failed(error)
                while time.monotonic() < deadline and self.goes_on():
                    time.sleep(0.5)

    def _listen(self) -> None:
        with self.mail.mailbox(self.account) as mailbox:
            inbox = mailbox.open(INBOX)
            while self.goes_on():
                self.sweep(mailbox, inbox)
                self.failures = 0
                self.store.set_error(self.account, "")
                mailbox.client.wait(IDLE_SECONDS, self.goes_on)

    def _failed(self, error: Exception) -> float:
        """Returns the seconds to wait. Servers drop connections now and then, so a first failure is not reported."""
        self.failures += 1
        if isinstance(error, SignInNeeded):  # `SignIns` has told the owner, and trying again reaches no server
            return MAX_RECONNECT_SECONDS
        text, is_refused = explain(error), isinstance(error, SignInRefused)
        if (is_refused or self.failures > 1) and text != self.store.error(self.account):
            log.warning("Not receiving mail: %s", text, exc_info=not isinstance(error, UserError))
            self.store.set_error(self.account, text)
        if not is_refused:
            return min(backoff(self.failures), MAX_RECONNECT_SECONDS)
        with suppress(Conflict), self.store.engine.batch() as tx:
            self.store.require_untold(tx, self.account)
            self.chats.notify(tx, None, f"I can no longer read your mail. {text}")
        return REFUSED_SECONDS

    def sweep(self, mailbox: Mailbox, inbox: Folder) -> None:
        """Announce what has arrived since the cursor. Mail that was only moved here keeps its old time of arrival."""
        cursor = self.store.cursor(self.account) or self._begin(mailbox, inbox)
        oldest = max(self.account.start.at - CLOCK_SKEW, cursor.at - DAY)
        is_renumbered = cursor.validity != inbox.validity
        last = 0 if is_renumbered else cursor.uid
        newest = max(mailbox.client.find(b"UID", b"*"), default=0)
        if newest <= last and not is_renumbered:
            return
        since = query.day(datetime.fromtimestamp(oldest - DAY, UTC))  # a day early, since the server has its own zone
        uids = mailbox.client.find(b"UID", b"%d:%d" % (last + 1, newest), b"SINCE", since) if newest else []
        for first in range(0, len(uids), BATCH):
            for message in mailbox.fetch(inbox, uids[first : first + BATCH]):
                # A mailbox that was copied to another server may look as if all of it had just arrived.
                is_copy = is_renumbered and (message.mail.written or oldest) < oldest
                if message.arrived >= oldest and not is_copy:
                    self._announce(mailbox, message)
        self._advance(inbox.validity, newest)

    def _begin(self, mailbox: Mailbox, inbox: Folder) -> Cursor:
        """Remember the newest of the old messages, which could otherwise pass for new if the inbox is renumbered."""
        start = self.account.start
        if start.validity == inbox.validity and mailbox.count:
            uids = mailbox.client.find(b"%d:*" % max(mailbox.count - BATCH, 1))
            old = mailbox.fetch(inbox, [uid for uid in uids if uid <= start.uid])
            self.store.skip(self.account, map(_fingerprint, old))
        return self._advance(start.validity, start.uid)

    def _advance(self, validity: int, uid: int) -> Cursor:
        cursor = Cursor(validity=validity, uid=uid, at=max(time.time(), self.account.start.at))
        self.store.set_cursor(self.account, cursor)
        return cursor

    def _announce(self, mailbox: Mailbox, message: Fetched) -> None:
        fingerprint = _fingerprint(message)
        if self.store.is_own(message.mail.message_id) or self.store.is_announced(self.account, fingerprint):
            return
        for whole in mailbox.fetch(message.folder, [message.uid], EVENT_BYTES):
            self.store.announce(self.account, fingerprint, _event(whole))


def _fingerprint(message: Fetched) -> str:
    """The same under any UID. Some senders give every message one Message-ID, and some give none."""
    mail = message.mail
    return digest(mail.message_id or message.arrived, message.size, *map(mail.header, ("date", "from", "subject")))


def _event(message: Fetched) -> dict[str, Any]:
    mail = message.mail
    try:
        text = mail.text()[:EVENT_TEXT_LENGTH]
    except Exception:  # one message must not hold up those after it
        log.exception("The text of a message cannot be read")
        text = ""
    return {
        "id": message.id,
        "account": message.folder.account,
        "from": mail.sender,
        "name": next((name for name, address in mail.people("from") if address == mail.sender), ""),
        "to": [address for header in ("to", "cc") for _, address in mail.people(header)],
        "subject": mail.header("subject"),
        "text": text,
        "automatic": mail.is_automatic,
        "outside": True,
    }
