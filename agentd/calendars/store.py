"""The accounts in calendars.json. Their passwords and ICS addresses are kept with the secrets."""

from agentd.calendars.models import Account
from agentd.errors import UserError
from agentd.storage.accounts import AccountList
from agentd.storage.home import Home


class AccountStore(AccountList[Account]):
    def __init__(self, home: Home) -> None:
        super().__init__(home, "calendars.json", list[Account], lambda account: account.name, "agentd calendar add")

    def find(self, name: str) -> Account:
        for account in self.all():
            if account.name == name.lower():
                return account
        raise UserError(f"There is no calendar account named {name}. See `agentd calendar list`.")

    def save(self, account: Account) -> None:
        with self.editing() as accounts:
            accounts[account.name] = account

    def remove(self, name: str) -> None:
        with self.editing() as accounts:
            accounts.pop(name, None)
