"""Mail addresses, spelled as grants are."""

import re
from collections.abc import Iterable
from email.utils import getaddresses

from agentd.errors import UserError
from agentd.safety.access import Permission

MAX_RECIPIENTS = 50
# No quotes, `%` or `!`: with them an address at one domain can ask to be routed to another.
ADDRESS = re.compile(r"[a-z0-9#$&'*+/=?^_{|}~.-]{1,64}@[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def mail_address(text: str) -> str:
    """In lower case and ASCII, so that a look-alike domain shows as what it is."""
    local, _, domain = text.strip().lower().rpartition("@")
    try:
        address = f"{local}@{domain.encode('idna').decode()}"
    except UnicodeError:
        address = ""
    if not ADDRESS.fullmatch(address) or "=?" in address:
        raise UserError(f"{text[:100]!r} is not a mail address such as ada@example.com.")
    return address


def mail_addresses(texts: Iterable[str]) -> tuple[str, ...]:
    """Each text may list several, with names. The names are dropped."""
    texts = [text.strip(" ,;").replace(";", ",") for text in texts if text.strip()]
    if not all(text.isprintable() for text in texts):
        raise UserError("Write mail addresses on one line, with commas between them.")
    found = tuple(dict.fromkeys(mail_address(address or text) for text in texts for _, address in getaddresses([text])))
    if len(found) > MAX_RECIPIENTS:
        raise UserError(f"Give at most {MAX_RECIPIENTS} recipients.")
    return found


def recipient_permission(address: str, detail: str) -> Permission:
    return Permission(kind="recipient", subject=address, detail=detail, even_trusted=True, once=True)
