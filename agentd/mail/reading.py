"""Searches and messages, as text for the model."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from pathlib import Path

from agentd.errors import UserError
from agentd.loop.outputs import clip
from agentd.mail.mailbox import MAX_MESSAGE_BYTES, Fetched
from agentd.mail.models import INBOX, Attachment
from agentd.mail.query import Query
from agentd.mail.service import MailService
from agentd.storage.files import write_atomically

MAX_LISTED_LENGTH = 150  # of a sender or a subject
THREAD_BYTES = 200_000  # fetched of each other message in a thread
THREAD_TEXT_LENGTH = 2000


class Reader:
    def __init__(self, mail: MailService, zone: tzinfo, attachments: Path) -> None:
        self.mail = mail
        self.zone = zone
        self.attachments = attachments

    def search(self, typed: str, limit: int) -> str:
        """An account that fails hides no other's mail."""
        query, known = Query.parse(typed, datetime.now(self.zone).date()), self.mail.accounts.all()
        accounts = [self.mail.accounts.find(query.account)] if query.account else known
        found, remarks, failures = [], [], []
        for account in accounts:
            try:
                with self.mail.mailbox(account) as mailbox:
                    found += mailbox.search(query, limit + 1)
                    remarks += mailbox.remarks
            except UserError as error:
                failures.append(f"{account.address} was not searched. {error}")
        if len(failures) == len(accounts):
            raise UserError(" ".join(failures))
        found.sort(key=lambda each: (each.arrived, each.uid), reverse=True)
        if len(found) > limit:
            remarks.append("There are more. Narrow the query, or raise `limit`.")
        lines = [self._line(each, names_account=len(known) > 1) for each in found[:limit]]
        return "\n".join([*(lines or ["No message matches."]), *remarks, *failures])

    def _line(self, message: Fetched, names_account: bool) -> str:
        folder, mail = message.folder, message.mail
        is_own = mail.sender == folder.account and folder.name != INBOX
        who = f"to {mail.listed('to')}" if is_own else mail.listed("from")
        marks = [
            folder.account if names_account else "",
            folder.name if folder.name != INBOX else "",
            "unread" if rb"\Seen" not in message.flags else "",
            "flagged" if rb"\Flagged" in message.flags else "",
            "answered" if rb"\Answered" in message.flags else "",
            "automatic" if mail.is_automatic and not is_own else "",
        ]
        fields = [self._time(message), who, mail.header("subject") or "(no subject)", ", ".join(filter(None, marks))]
        line = " | ".join(field[:MAX_LISTED_LENGTH] for field in fields if field)
        return f"[id={message.id}] {line.replace('[id=', '[id ')}"

    def headlines(self, ids: Sequence[str]) -> list[str]:
        """The sender and subject of each message that is still there."""
        places, lines = [self.mail.locate(id) for id in ids], []
        for account in dict.fromkeys(account for account, _, _ in places):
            with self.mail.mailbox(account) as mailbox:
                for _, folder, uid in (place for place in places if place[0] == account):
                    with suppress(UserError):
                        mail = mailbox.get(folder, uid).mail
                        lines.append(f"{mail.sender}: {mail.header('subject') or '(no subject)'}"[:MAX_LISTED_LENGTH])
        return lines

    def _time(self, message: Fetched) -> str:
        return f"{datetime.fromtimestamp(message.arrived, self.zone):%Y-%m-%d %H:%M}"

    def read(self, id: str) -> str:
        account, folder, uid = self.mail.locate(id)
        with self.mail.mailbox(account) as mailbox:
            message = mailbox.get(folder, uid, MAX_MESSAGE_BYTES)
            others = mailbox.thread(message, THREAD_BYTES)
        parts = [self._headers(message), message.mail.text() or "(no text)"]
        if message.size > MAX_MESSAGE_BYTES:
            parts.append(f"Only its first {MAX_MESSAGE_BYTES // 10**6} MB were read, so the last file is cut short.")
        if files := message.mail.attachments():
            lines = (f"- {self._save(file)} ({file.type}, {len(file.content):,} bytes)" for file in files)
            parts.append("\n".join(["Attachments, for `read`:", *lines]))
        if others:
            parts.append("The rest of the thread, oldest first and without quotes:")
        for other in others:
            unquoted = "\n".join(line for line in other.mail.text().splitlines() if not line.startswith(">"))
            names = ", ".join(file.name for file in other.mail.attachments())
            attached = names and f"Attached: {names} (mail_read {other.id} saves them)"
            parts += [self._headers(other), clip(unquoted.strip(), THREAD_TEXT_LENGTH), attached]
        return "\n\n".join(filter(None, [*parts, *mailbox.remarks]))

    def _headers(self, message: Fetched) -> str:
        headers = {name: message.mail.listed(name.lower()) for name in ("From", "Reply-To", "To", "Cc")}
        headers |= {"Date": message.mail.header("date"), "Received": self._time(message)}
        headers["Subject"] = message.mail.header("subject")
        return "\n".join([f"[id={message.id}]", *(f"{name}: {value}" for name, value in headers.items() if value)])

    def _save(self, file: Attachment) -> Path:
        path = self.attachments / hashlib.sha256(file.content).hexdigest()[:16] / file.name
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, file.content)
        return path
