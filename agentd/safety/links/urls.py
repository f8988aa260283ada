"""Web addresses in the one spelling that is sent, and how they are found in text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from string import punctuation
from urllib.parse import quote, urlsplit

from agentd.errors import UserError
from agentd.safety.addresses import PORTS, Address

MAX_URL_LENGTH = 8000
# Brackets belong to an address only in pairs, so that one in Markdown or in parentheses ends where it should.
_REST = r"""(?:[^\s<>"`\\()\[\]，。；！？、「」（）“”]|\([^\s<>"()]{0,200}\)|\[[^\s<>"\[\]]{0,200}\])"""  # noqa: RUF001
_FULL = rf"https?://{_REST}+"
_BARE = rf"(?<![\w.@/:-])(?:localhost|(?:[\w-]{{1,63}}\.){{1,8}}[\w-]{{1,63}})(?![\w@-])(?::\d+)?(?:[/?]{_REST}*)?"


def canonical(url: str) -> str:
    """Two addresses with the same result make the same request, so the choice of a spelling tells a server nothing."""
    url = url.strip()
    scheme, _, rest = (url if re.match(r"[\w+.-]+://", url) else f"https://{url}").partition("://")
    if (scheme := scheme.lower()) not in PORTS:
        raise UserError("Only http:// and https:// addresses can be fetched.")
    address, parts = Address.parse(f"{scheme}://{rest}"), urlsplit(f"{scheme}://{rest}")
    port = "" if address.port == PORTS[scheme] else f":{address.port}"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return f"{scheme}://{Address(address.host, None)}{port}{quote(target, safe=punctuation, errors='replace')}"


def urls_in(text: str, typed: bool = False) -> Iterator[str]:
    """The addresses in a text, each canonical. If a person `typed` it, example.com/news is an address too."""
    for match in re.finditer(f"{_FULL}|{_BARE}" if typed else _FULL, text, re.IGNORECASE):
        if len(found := match[0]) > MAX_URL_LENGTH:
            continue
        # Punctuation at the end may be the sentence's or the address's.
        for spelling in dict.fromkeys((found.rstrip(".,;:!?'*_|"), found)):
            has_scheme = re.match("https?://", spelling, re.IGNORECASE)
            for prefix in ("",) if has_scheme else ("https://", "http://"):
                with suppress(UserError):
                    yield canonical(prefix + spelling)
