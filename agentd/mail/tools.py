"""mail_search, mail_read, mail_send and mail_organize."""

import mimetypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.mail.models import Account, Attachment, Outgoing
from agentd.mail.service import MailService
from agentd.safety.access import Permission
from agentd.safety.recipients import mail_addresses, recipient_permission

if TYPE_CHECKING:
    from agentd.mail.reading import Reader

DEFAULT_LIMIT = 15
MAX_LIMIT = 100
MAX_SHOWN = 10  # messages named in a question
MAX_SUBJECT_LENGTH = 500
MAX_ATTACHED_BYTES = 18_000_000  # 25 MB once encoded, which is the usual limit
FLAGS = {"flag": rb"\Flagged", "read": rb"\Seen"}
READ_ONLY = "{} is read-only. The owner can add it again without --read-only."


class MailSearch(Arguments):
    """Search mail, newest first. Words, from: to: subject: is:unread since: before: in:FOLDER account:"""

    query: str = ""
    limit: int | None = None


class MailRead(Arguments):
    """Read a message, its thread and attachments."""

    id: str


class MailSend(Arguments):
    """Send mail, or save a draft. The owner is shown it and asked, so do not ask first."""

    to: str | list[str]
    subject: str
    body: str
    cc: str = ""
    reply_to_id: str | None = None
    files: list[str] | None = None
    account: str | None = None
    draft: bool = False


class MailOrganize(Arguments):
    """Move or mark mail."""

    ids: list[str]
    action: Literal["archive", "move", "flag", "unflag", "read", "unread"]
    folder: str | None = None


@dataclass(frozen=True)
class MailTools:
    core: Core
    mail: MailService

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("mail_search", MailSearch, self.search, "read", offered=self._can_read),
            Tool("mail_read", MailRead, self.read, "read", offered=self._can_read),
            Tool("mail_send", MailSend, self.send, "job", self._to_send, self._can_write),
            Tool("mail_organize", MailOrganize, self.organize, "effect", self._to_organize, self._can_write),
        ]

    def _can_read(self, scope: Scope) -> bool:
        return scope.private and bool(self.mail.accounts.all())

    def _can_write(self, scope: Scope) -> bool:
        return scope.private and any(account.smtp for account in self.mail.accounts.all())

    def _reader(self) -> "Reader":
        from agentd.mail.reading import Reader

        return Reader(self.mail, self.core.settings.zone, self.core.outputs.folder(outside=True))

    def search(self, context: ToolContext, arguments: MailSearch) -> Output:
        limit = min(max(arguments.limit or DEFAULT_LIMIT, 1), MAX_LIMIT)
        return Output(self._reader().search(arguments.query, limit), outside=True)

    def read(self, context: ToolContext, arguments: MailRead) -> Output:
        return Output(self._reader().read(arguments.id), outside=True)

    def _to_send(self, scope: Scope, arguments: MailSend) -> list[Permission]:
        return [] if arguments.draft else _permissions(self._outgoing(scope, arguments))

    def send(self, context: ToolContext, arguments: MailSend) -> str:
        from agentd.mail.sending import Sender

        ctx, sender = context.ctx, Sender(self.mail, self.core.outputs.folder(outside=True))

        def compose() -> tuple[str, str, list[str]]:
            message = self._outgoing(context.scope, arguments)
            needs = [] if arguments.draft else self.core.policy.unmet(context.scope, _permissions(message))
            if not set(needs) <= set(context.approved):
                raise UserError("Nothing was sent: the message or its files changed after the owner was asked.")
            file = sender.compose(ctx.tx, message, is_automatic=not (arguments.draft or context.approved))
            return message.account.address, file, message.recipients

        address, file, recipients = ctx.step("compose", compose)
        account = self.mail.accounts.find(address)
        if arguments.draft:
            return sender.draft(ctx, account, file)
        return sender.send(ctx, account, file, recipients, arguments.reply_to_id)

    def _outgoing(self, scope: Scope, arguments: MailSend) -> Outgoing:
        to = mail_addresses([arguments.to] if isinstance(arguments.to, str) else arguments.to)
        if not to:
            raise UserError("Give at least one address in `to`.")
        subject = " ".join(arguments.subject.split())
        if len(subject) > MAX_SUBJECT_LENGTH:
            raise UserError(f"The subject is longer than {MAX_SUBJECT_LENGTH} characters. Put the rest in the body.")
        account, cc = self._sender(arguments), mail_addresses([arguments.cc])
        files = self._attachments(scope, arguments.files or [])
        return Outgoing(account, to, cc, subject, arguments.body, files, arguments.reply_to_id)

    def _sender(self, arguments: MailSend) -> Account:
        """The one that is named, or that got the message which is answered, or the first that can send."""
        if arguments.account:
            return _writable(self.mail.accounts.find(arguments.account))
        if arguments.reply_to_id:
            return _writable(self.mail.locate(arguments.reply_to_id)[0])
        return _writable(max(self.mail.accounts.all(), key=lambda account: bool(account.smtp)))

    def _attachments(self, scope: Scope, paths: list[str]) -> tuple[Attachment, ...]:
        boundary, files = self.core.policy.boundary(scope), []
        for real in map(boundary.resolve, paths):
            type, packing = mimetypes.guess_type(real.name)
            if not type or packing or type.startswith("message/"):  # a message part may not be in base64
                type = "application/octet-stream"
            files.append(Attachment(" ".join(real.name.split()), type, boundary.read(real)))
            if sum(len(file.content) for file in files) > MAX_ATTACHED_BYTES:
                raise UserError(f"The files are larger than {MAX_ATTACHED_BYTES // 10**6} MB, which servers refuse.")
        return tuple(files)

    def _to_organize(self, scope: Scope, arguments: MailOrganize) -> list[Permission]:
        """A flag hides nothing. The other actions could keep a message from the owner's eyes."""
        if not 0 < len(arguments.ids) <= MAX_LIMIT:
            raise UserError(f"Give from 1 to {MAX_LIMIT} ids.")
        if arguments.action == "move" and not arguments.folder:
            raise UserError("Give the `folder` to move them to.")
        addresses = {_writable(self.mail.locate(id)[0]).address for id in arguments.ids}
        if arguments.action in ("flag", "unread"):
            return []
        what = {"move": f"Move to {arguments.folder}", "read": "Mark as read"}.get(arguments.action)
        # Only an untrusted call asks, so no other waits for the server here.
        shown = self._reader().headlines(arguments.ids[:MAX_SHOWN]) if scope.exposed else []
        more = len(arguments.ids) - len(shown)
        rest = [f"and {more} more" if shown else f"{more} of your messages"] if more else []
        detail = "\n".join([f"{what or arguments.action.capitalize()}:", *shown, *rest])
        return [Permission(kind="mailbox", subject=address, detail=detail) for address in sorted(addresses)]

    def organize(self, context: ToolContext, arguments: MailOrganize) -> Output:
        places = {id: self.mail.locate(id) for id in arguments.ids}
        action, failures = arguments.action, []
        for account in dict.fromkeys(account for account, _, _ in places.values()):
            with self.mail.mailbox(account) as mailbox:
                target = mailbox.existing(arguments.folder or "") if action == "move" else None
                target = mailbox.made("archive") if action == "archive" else target
                for id, (_, folder, uid) in places.items():
                    if folder.account != account.address:
                        continue
                    try:
                        mailbox.get(folder, uid, write=True)
                    except UserError as error:
                        failures.append(f"{id}: {error}")
                        continue
                    if not target:
                        mark = mailbox.client.remove_flags if action.startswith("un") else mailbox.client.add_flags
                        mark([uid], [FLAGS[action.removeprefix("un")]])
                    elif target != folder.name:
                        mailbox.move(uid, target)
        done = f"Done for {len(places) - len(failures)} of {len(places)}."
        return Output("\n".join([done, *failures]), error=bool(failures), outside=False)


def _writable(account: Account) -> Account:
    if not account.smtp:
        raise UserError(READ_ONLY.format(account.address))
    return account


def _permissions(message: Outgoing) -> list[Permission]:
    return [recipient_permission(recipient, message.shown) for recipient in message.recipients]
