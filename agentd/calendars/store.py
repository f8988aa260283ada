"""The accounts in calendars.json. Their passwords and ICS addresses are kept with the secrets."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from agentd.calendars.models import Account
from agentd.errors import UserError
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood


class AccountStore:
    def __init__(self, home: Home) -> None:
        self.file = LastGood(home, home.root / "calendars.json", self._parse)

    def all(self) -> list[Account]:
        """None if the file is damaged and has no good version, which `status` reports."""
        try:
            return self.file.load()
        except UserError:
            return []

    def find(self, name: str) -> Account:
        for account in self.all():
            if account.name == name.lower():
                return account
        raise UserError(f"There is no calendar account named {name}. See `agentd calendar list`.")

    def save(self, account: Account) -> None:
        with self._editing() as accounts:
            accounts[account.name] = account

    def remove(self, name: str) -> None:
        with self._editing() as accounts:
            accounts.pop(name, None)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Account]]:
        with FileLock(f"{self.file.path}.lock"):
            accounts = {account.name: account for account in self._parse(self.file.text())}
            yield accounts
            self.file.save(_format().dump_json(list(accounts.values()), indent=2).decode())

    def _parse(self, text: str) -> list[Account]:
        try:
            return _format().validate_json(text) if text.strip() else []
        except ValidationError as error:
            fix = "Mend it, or delete it and add the accounts again."
            raise UserError(f"{self.file.path} cannot be read: {error.errors()[0]['msg']}. {fix}") from None


@cache
def _format() -> TypeAdapter[list[Account]]:
    return TypeAdapter(list[Account])
