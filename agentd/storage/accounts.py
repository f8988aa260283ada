"""A JSON file in the home folder that lists accounts, such as those of mail. Passwords are kept with the secrets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Generic, TypeVar

from filelock import FileLock
from pydantic import TypeAdapter, ValidationError

from agentd.errors import UserError
from agentd.storage.home import Home
from agentd.storage.last_good import LastGood

T = TypeVar("T")


class AccountList(Generic[T]):
    def __init__(self, home: Home, name: str, model: type[list[T]], key: Callable[[T], str], add_command: str) -> None:
        self.file = LastGood(home, home.root / name, self._parse)
        self._model = model
        self._key = key
        self._add_command = add_command

    def all(self) -> list[T]:
        """Empty if the file is wrong and no good version is known: see `fault`."""
        try:
            return self.file.load() if self.file.path.exists() else []
        except UserError:
            return []

    def fault(self) -> str:
        return self.file.fault() if self.file.path.exists() else ""

    @contextmanager
    def editing(self) -> Iterator[dict[str, T]]:
        """The accounts by key. Changes to them are saved when the block ends."""
        with FileLock(f"{self.file.path}.lock"):
            accounts = {self._key(account): account for account in self._parse(self.file.text())}
            yield accounts
            self.file.save(self._adapter.dump_json(list(accounts.values()), indent=2).decode())

    @cached_property
    def _adapter(self) -> TypeAdapter[list[T]]:
        return TypeAdapter(self._model)

    def _parse(self, text: str) -> list[T]:
        try:
            return self._adapter.validate_json(text) if text.strip() else []
        except ValidationError as error:
            reason, fix = error.errors()[0]["msg"], f"Correct it, or delete it and run `{self._add_command}`."
            raise UserError(f"{self.file.path} is not a list of accounts: {reason}. {fix}") from None
