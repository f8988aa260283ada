"""Adds and removes accounts, and makes the client of each."""

import re
from base64 import b64encode
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from agentd.calendars.models import Account, Calendar
from agentd.calendars.store import AccountStore
from agentd.errors import UserError
from agentd.safety.oauth.service import SignIns
from agentd.safety.secrets import Secrets
from agentd.storage.home import Home

if TYPE_CHECKING:
    from agentd.calendars.client import Client

PROVIDERS = {
    "google": "https://apidata.googleusercontent.com/caldav/v2/{user}/user",
    "icloud": "https://caldav.icloud.com/",
    "fastmail": "https://caldav.fastmail.com/",
}


class Accounts:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self.store = AccountStore(home)
        self.secrets = secrets
        self.sign_ins = SignIns(home)

    def draft(self, address: str, user: str = "", name: str = "", read_only: bool = False) -> Account:
        """From what the owner typed. An account that exists keeps its name, so adding it again renews it."""
        provider = address.lower()
        url = PROVIDERS[provider].format(user=quote(user)) if provider in PROVIDERS else address
        url = re.sub(r"(?i)^webcals?://", "https://", url if "://" in url else f"https://{url}")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"\s", url):
            raise UserError(f"Give an https:// or webcal:// address, or one of: {', '.join(PROVIDERS)}.")
        if name and not re.fullmatch(r"[a-z0-9-]{1,40}", name.lower()):
            raise UserError("A name can have up to 40 letters, digits and hyphens.")
        account = Account(name.lower(), "google" if provider == "google" else "caldav", url, user, read_only=read_only)
        return replace(account, name=account.name or self._name(account, provider))

    def add(self, account: Account, password: str = "") -> list[Calendar]:
        """Nothing is stored unless the server answers. With no user, the address is an ICS one."""
        client = self._client(account, password)
        if account.user:
            home, address = client.discover()
            account = replace(account, url=home, address=address)
            calendars = self._client(account, password).calendars()
        else:
            calendars = [client.feed().calendar]
            account, password = replace(account, kind="ics", url="", read_only=True), account.url
        if password:
            self.secrets.set(account.secret, password)
        self.store.save(account)
        return calendars

    def remove(self, name: str) -> None:
        account = self.store.find(name)
        self.store.remove(account.name)
        self.sign_ins.remove(account.sign_in)
        if account.secret in self.secrets.stored():
            self.secrets.remove(account.secret)

    def client(self, account: Account) -> "Client":
        secret = self.secrets.get(account.secret) or ""
        if not secret and account.kind != "google":
            raise UserError(f"The secret {account.secret} is missing. The owner can run `agentd calendar add` again.")
        return self._client(replace(account, url=secret) if account.kind == "ics" else account, secret)

    def _client(self, account: Account, password: str) -> "Client":
        from agentd.calendars.client import Client

        def authorization(rejected: str) -> str:
            if account.kind == "google":
                return f"Bearer {self.sign_ins.token(account.sign_in, rejected.removeprefix('Bearer '))}"
            return account.user and f"Basic {b64encode(f'{account.user}:{password}'.encode()).decode()}"

        return Client(account, authorization)

    def _name(self, new: Account, provider: str) -> str:
        host = urlsplit(new.url).hostname or ""
        labels = re.findall(r"[a-z][a-z0-9-]*", host)
        base = provider if provider in PROVIDERS else labels[-2:][0] if labels else "calendar"
        taken = {account.name: account for account in self.store.all()}

        def is_free(name: str) -> bool:
            if not (old := taken.get(name)):
                return True
            if old.kind == "ics":
                return self.secrets.get(old.secret) == new.url
            # Discovery leads from a server's address to a longer one, perhaps on another host.
            paths = ("", urlsplit(old.url).path.strip("/"))
            return old.user == new.user and (new.kind == "google" or urlsplit(new.url).path.strip("/") in paths)

        return next(filter(is_free, (f"{base}-{number}" if number > 1 else base for number in count(1))))
