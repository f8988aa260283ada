"""Accounts, and the messages that are listed or about to be sent."""

import hashlib
import re
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel

from agentd.errors import UserError
from agentd.safety.oauth.service import how_to

INBOX = "INBOX"
PORTS = {"imaps": 993, "imap": 143, "smtps": 465, "smtp": 587}


class SignInRefused(UserError):
    """Trying again will not help until the owner acts."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    is_tls: bool  # from the first byte; otherwise after STARTTLS

    @classmethod
    def parse(cls, url: str, protocol: Literal["imap", "smtp"]) -> Self:
        try:
            parts = urlsplit(url.strip())
            if parts.scheme in (protocol, f"{protocol}s") and parts.hostname and "@" not in parts.netloc:
                return cls(parts.hostname, parts.port or PORTS[parts.scheme], parts.scheme.endswith("s"))
        except ValueError:
            pass
        # The value is not shown, since it may hold a password.
        forms = f"{protocol}s://HOST[:PORT], or {protocol}://HOST[:PORT] for STARTTLS"
        raise UserError(f"Write the {protocol.upper()} server as {forms}, with no user or password.")

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Cursor(BaseModel, frozen=True):
    """How far the inbox has been announced."""

    validity: int  # IMAP's UIDVALIDITY: when it changes, the UIDs mean other messages
    uid: int
    at: float


class Account(BaseModel, frozen=True):
    address: str
    user: str
    imap: str
    smtp: str | None = None  # None makes it read-only
    name: str = ""  # shown to recipients
    oauth: str | None = None  # the provider, if it signs in with OAuth and not with a password
    start: Cursor = Cursor(validity=0, uid=0, at=0)  # the inbox when the account was added
    signed_in: float = 0

    @property
    def secret(self) -> str:
        """The name under which its password is stored. The digest keeps `a.b@` and `a_b@` apart."""
        return f"MAIL_{re.sub('[^A-Z0-9]', '_', self.address.upper())}_{digest(self.address)[:4].upper()}"

    @property
    def sign_in(self) -> str:
        """The name of its OAuth sign-in."""
        return f"mail:{self.address}"

    @property
    def renewal(self) -> str:
        return how_to(self.sign_in) if self.oauth else f"Run `agentd mail add {self.address}` to sign in again."


class Folder(BaseModel, frozen=True):
    """A message's id is its folder's `tag` and its UID, so an id never comes to mean another message."""

    account: str
    name: str
    validity: int

    @property
    def tag(self) -> str:
        return digest(self.account, self.name, self.validity)[:6]

    def id_of(self, uid: int) -> str:
        return f"{self.tag}-{uid}"


@dataclass(frozen=True)
class Attachment:
    name: str
    type: str
    content: bytes


@dataclass(frozen=True)
class Outgoing:
    account: Account
    to: tuple[str, ...]
    cc: tuple[str, ...]
    subject: str
    body: str
    attachments: tuple[Attachment, ...] = ()
    answers: str | None = None  # the id of the message that it replies to

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys([*self.to, *self.cc]))

    @property
    def shown(self) -> str:
        """All of it, as the owner approves it."""
        headers = [("From", self.account.address), ("To", ", ".join(self.to)), ("Cc", ", ".join(self.cc))]
        headers.append(("Subject", self.subject))
        for file in self.attachments:
            checksum = hashlib.sha256(file.content).hexdigest()[:16]
            headers.append(("Attached", f"{file.name} ({len(file.content):,} bytes, SHA-256 {checksum})"))
        return "".join(f"{name}: {value}\n" for name, value in headers if value) + f"\n{self.body}"


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
