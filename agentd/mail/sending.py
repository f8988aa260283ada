"""Sends a message at most once, and files it."""

import smtplib
from contextlib import suppress
from email import policy
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from agentd.durable import Batch, Context, OutcomeUnknown, new_id
from agentd.errors import UserError
from agentd.mail import providers
from agentd.mail.messages import Mail
from agentd.mail.models import Account, Outgoing
from agentd.mail.service import MailService
from agentd.storage.files import write_atomically

MAX_UNASKED_A_DAY = 30  # to one recipient, which ends a loop with an auto-responder that is not marked as one
MAX_REFERENCES = 20
UNKNOWN = (
    "The send was cut off, and the message is not in the Sent folder, so its outcome is unknown. "
    "Tell the owner, and do not send it again unless they ask."
)
POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


class Sender:
    def __init__(self, mail: MailService, folder: Path) -> None:
        self.mail = mail
        self.folder = folder  # keeps each message from its composing to its filing, so that a replay has the same bytes

    def compose(self, tx: Batch, message: Outgoing, is_automatic: bool) -> str:
        """Returns the name of its file. An automatic message is one that the owner has not seen."""
        original = self._original(message)
        if is_automatic:
            self._refuse_loop(tx, message, original)
        name = new_id()
        message_id = f"<{name}@{message.account.address.partition('@')[2]}>"
        write_atomically(self.folder / f"{name}.eml", _build(message, message_id, original, is_automatic))
        self.mail.store.add_own(tx, message_id)
        return f"{name}.eml"

    def _original(self, message: Outgoing) -> Mail | None:
        if not message.answers:
            return None
        account, folder, uid = self.mail.locate(message.answers)
        with self.mail.mailbox(account) as mailbox:
            return mailbox.get(folder, uid).mail

    def _refuse_loop(self, tx: Batch, message: Outgoing, original: Mail | None) -> None:
        if original and (original.is_automatic or self.mail.store.is_own(original.message_id)):
            raise UserError("Not sent: a program or a list wrote that message, so an automatic reply could loop.")
        for recipient in message.recipients:
            if self.mail.store.unasked_today(recipient) >= MAX_UNASKED_A_DAY:
                limit = f"{MAX_UNASKED_A_DAY} automatic messages today, which is the limit"
                raise UserError(f"Not sent: {recipient} has had {limit}. Tell the owner.")
            self.mail.store.count_unasked(tx, recipient)

    def draft(self, ctx: Context, account: Account, file: str) -> str:
        ctx.step("file", self._file, account, file, "drafts", rb"\Draft")
        return f"Saved in the drafts of {account.address}. Nothing was sent."

    def send(self, ctx: Context, account: Account, file: str, recipients: list[str], answers: str | None) -> str:
        try:
            outcome = ctx.step("send", self._transmit, account, file, recipients, effect=True)
        except OutcomeUnknown:
            outcome = None
        if outcome is None:
            if not ctx.step("look in sent", self._is_in_sent, account, file):
                raise UserError(UNKNOWN)
            outcome = {"text": "The send was cut off, but the message is in the Sent folder, so it was sent."}
        if "error" in outcome:
            raise UserError(f"Nothing was sent. {outcome['error']}")
        return f"{outcome['text']} {ctx.step('file', self._file_sent, account, file, answers)}".strip()

    def _transmit(self, account: Account, file: str, recipients: list[str]) -> dict[str, str] | None:
        """None if the connection broke when the server may already have had the message."""
        raw = (self.folder / file).read_bytes()
        try:
            with self.mail.smtp(account) as client:
                try:
                    refused = client.sendmail(account.address, recipients, raw)
                except smtplib.SMTPRecipientsRefused as error:
                    return {"error": _refusals(error.recipients)}
                except smtplib.SMTPServerDisconnected:
                    return None
        except UserError as error:
            return {"error": str(error)}
        accepted = ", ".join(recipient for recipient in recipients if recipient not in refused)
        return {"text": f"Sent to {accepted}. {_refusals(refused)}".strip()}

    def _is_in_sent(self, account: Account, file: str) -> bool:
        with suppress(UserError), self.mail.mailbox(account) as mailbox:
            return mailbox.has("sent", Mail((self.folder / file).read_bytes()).message_id)
        return False

    def _file_sent(self, account: Account, file: str, answers: str | None) -> str:
        """Returns a remark if that fails: an error would suggest that the message did not go."""
        provider = providers.by_server(account.smtp)
        try:
            if not (provider and provider.files_sent):
                self._file(account, file, "sent")
        except (UserError, OSError) as error:
            return f"No copy was filed in Sent: {error}"
        if answers:
            with suppress(UserError):
                self._mark_answered(answers)
        return ""

    def _mark_answered(self, id: str) -> None:
        account, folder, uid = self.mail.locate(id)
        if account.smtp:
            with self.mail.mailbox(account) as mailbox:
                mailbox.get(folder, uid, write=True)
                mailbox.client.add_flags([uid], [rb"\Answered"])

    def _file(self, account: Account, file: str, use: str, *flags: bytes) -> None:
        raw = (self.folder / file).read_bytes()
        with self.mail.mailbox(account) as mailbox:
            mailbox.file(use, Mail(raw).message_id, raw, *flags)


def _refusals(refused: dict[str, tuple[int, bytes]]) -> str:
    lines = (f"{to} was refused: {code} {why.decode(errors='replace')[:200]}." for to, (code, why) in refused.items())
    return " ".join(lines)


def _build(outgoing: Outgoing, message_id: str, original: Mail | None, is_automatic: bool) -> bytes:
    message, account = EmailMessage(POLICY), outgoing.account
    message["From"] = Address(account.name, addr_spec=account.address)
    message["To"] = ", ".join(outgoing.to)
    if outgoing.cc:
        message["Cc"] = ", ".join(outgoing.cc)
    message.set_raw("Subject", _literal(outgoing.subject))
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = message_id
    if original and original.message_id:
        chain = [*original.references, original.message_id]
        # Raw, since the library would encode a long id, and no mail program would recognise it.
        message.set_raw("In-Reply-To", original.message_id)
        message.set_raw("References", "\n ".join(dict.fromkeys([chain[0], *chain[-MAX_REFERENCES:]])))
    if is_automatic:
        message["Auto-Submitted"] = "auto-replied" if original else "auto-generated"
        message["X-Auto-Response-Suppress"] = "All"
    message.set_content(outgoing.body)
    for file in outgoing.attachments:
        maintype, _, subtype = file.type.partition("/")
        message.add_attachment(file.content, maintype, subtype, filename=file.name)
    return message.as_bytes()


def _literal(subject: str) -> str:
    """Text that looks like an encoded word is encoded too, so that the recipient reads what the owner approved."""
    charset = "us-ascii" if subject.isascii() and "=?" not in subject else "utf-8"
    return Header(subject, charset, header_name="Subject").encode()
