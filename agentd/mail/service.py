"""The owner's accounts, and connections to them. The mail libraries are loaded only here, on first use."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from agentd.durable import Engine
from agentd.errors import UserError
from agentd.mail.models import INBOX, Account, Cursor, Folder, Server, SignInRefused
from agentd.mail.store import AccountFile, MailStore
from agentd.safety.oauth.service import SignIns
from agentd.safety.secrets import Secrets
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.mail.connections import Smtp
    from agentd.mail.mailbox import Mailbox

T = TypeVar("T")


class Accounts:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self.file = AccountFile(home)
        self.secrets = secrets
        self.sign_ins = SignIns(home)

    def all(self) -> list[Account]:
        return self.file.all()

    def find(self, address: str) -> Account:
        accounts = {account.address: account for account in self.all()}
        if account := accounts.get(address.strip().lower()):
            return account
        raise UserError(f"There is no mail account {address}. The accounts are: {', '.join(accounts) or 'none'}.")

    def draft(self, address: str, imap: str | None, smtp: str | None, read_only: bool) -> Account:
        """With the servers that are given, or else those that it has, or else those that are looked up."""
        from agentd.mail import providers

        account = next((each for each in self.all() if each.address == address), None)
        if imap:
            account = (account or Account(address=address, user=address, imap=imap)).model_copy(update={"imap": imap})
        elif not account:
            found = providers.look_up(address)
            account = Account(address=address, user=found.user_for(address), imap=found.imap, smtp=found.smtp)
        account = account.model_copy(update={"smtp": None if read_only else smtp or account.smtp})
        Server.parse(account.imap, "imap")
        if account.smtp:
            Server.parse(account.smtp, "smtp")
        return account

    def add(self, account: Account, password: str = "") -> None:
        """Store it, once both servers accept the sign-in. An account that exists keeps its place in the inbox."""
        from agentd.mail import connections

        credential = password or self._credential(account)
        with connections.imap(account, credential) as client:
            validity = client.select_folder(INBOX, readonly=True)[b"UIDVALIDITY"]
            start = Cursor(validity=validity, uid=max(client.find(b"UID", b"*"), default=0), at=time.time())
        if account.smtp:
            with connections.smtp(account, credential):
                pass
        if password:
            self.secrets.set(account.secret, password)
        with self.file.editing() as accounts:
            start = accounts[account.address].start if account.address in accounts else start
            accounts[account.address] = account.model_copy(update={"start": start, "signed_in": time.time()})

    def remove(self, address: str) -> None:
        account = self.find(address)
        with self.file.editing() as accounts:
            accounts.pop(account.address, None)
        if account.secret in self.secrets.stored():
            self.secrets.remove(account.secret)
        if account.oauth:
            self.sign_ins.remove(account.sign_in)

    @contextmanager
    def connected(self, account: Account, connect: Callable[[Account, str], AbstractContextManager[T]]) -> Iterator[T]:
        """An access token that is refused gets one refresh."""
        credential = self._credential(account)
        with ExitStack() as stack:
            try:
                client = stack.enter_context(connect(account, credential))
            except SignInRefused:
                if not account.oauth:
                    raise
                client = stack.enter_context(connect(account, self._credential(account, rejected=credential)))
            yield client

    def _credential(self, account: Account, rejected: str = "") -> str:
        """The password or the access token."""
        if account.oauth:
            try:
                return self.sign_ins.token(account.sign_in, rejected=rejected)
            except ConnectionError as error:
                raise UserError(str(error)) from None
        if password := self.secrets.get(account.secret):
            return password
        raise SignInRefused(f"No password is stored for {account.address}. {account.renewal}")


class MailService:
    def __init__(self, accounts: Accounts, engine: Engine) -> None:
        self.accounts = accounts
        self.store = MailStore(engine)

    @contextmanager
    def mailbox(self, account: Account) -> Iterator["Mailbox"]:
        from agentd.mail import connections
        from agentd.mail.mailbox import Mailbox

        with self.accounts.connected(account, connections.imap) as client:
            yield Mailbox(client, account, self.store)

    def smtp(self, account: Account) -> AbstractContextManager["Smtp"]:
        from agentd.mail import connections

        return self.accounts.connected(account, connections.smtp)

    def locate(self, id: str) -> tuple[Account, Folder, int]:
        tag, _, uid = id.strip("[] ").removeprefix("id=").partition("-")
        folder = self.store.folder(tag) if uid.isascii() and uid.isdecimal() and 0 < int(uid[:11]) < 2**32 else None
        if not folder:
            raise UserError(f"No message has the id {id[:40]!r}. mail_search gives ids.")
        return self.accounts.find(folder.account), folder, int(uid)

    def problems(self) -> list[str]:
        errors = ((account.address, self.store.error(account)) for account in self.accounts.all())
        fault = self.accounts.file.fault()
        return [fault, *(f"Not receiving mail for {each}. {why}" for each, why in errors if why)]
