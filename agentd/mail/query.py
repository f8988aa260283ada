"""Turns a search such as `from:ada is:unread "gas bill"` into IMAP's criteria."""

import re
from dataclasses import dataclass, field
from datetime import date
from typing import Self

from agentd.errors import UserError

MAX_QUERY_LENGTH = 500
TERM = re.compile(r'(?:(\w+):)?(?:"([^"]*)"|(\S+))')
FIELDS = ("from", "to", "cc", "subject", "body")
STATES = {"unread": b"UNSEEN", "read": b"SEEN", "flagged": b"FLAGGED", "starred": b"FLAGGED", "answered": b"ANSWERED"}
DATES = {"since": b"SINCE", "after": b"SINCE", "before": b"BEFORE"}
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def text(value: str) -> bytes:
    """One string, whatever it holds. What is not ASCII goes as a literal, which needs no quotes."""
    value = re.sub(r"[\x00-\x1f\x7f]", " ", value)
    return ('"' + re.sub(r'(["\\])', r"\\\1", value) + '"' if value.isascii() else value).encode(errors="replace")


def day(when: date) -> bytes:
    return f"{when.day}-{MONTHS[when.month - 1]}-{when.year:04}".encode()


@dataclass
class Query:
    words: list[str] = field(default_factory=list)
    filters: list[bytes] = field(default_factory=list)
    folder: str | None = None
    account: str | None = None
    names_text: bool = False  # otherwise it only asks what is in the inbox

    @classmethod
    def parse(cls, typed: str) -> Self:
        if len(typed) > MAX_QUERY_LENGTH:
            raise UserError(f"The query is longer than {MAX_QUERY_LENGTH} characters. Use a few words.")
        query = cls()
        for term in TERM.finditer(typed):
            query._add((term[1] or "").lower(), term[2] or term[3] or "", term[0])
        return query

    def _add(self, key: str, value: str, whole: str) -> None:
        if key == "in":
            self.folder = value
        elif key == "account":
            self.account = value
        elif key == "is":
            if value.lower() not in STATES:
                raise UserError(f"`is:` takes one of: {', '.join(STATES)}.")
            self.filters.append(STATES[value.lower()])
        elif key in DATES:
            try:
                self.filters += [DATES[key], day(date.fromisoformat(value.replace("/", "-")[:10]))]
            except ValueError:
                raise UserError(f"Write the date as in {key}:2031-05-17.") from None
        elif key in FIELDS:
            self.filters += [key.upper().encode(), text(value)]
            self.names_text = True
        elif value:
            self.words.append(whole if key else value)
            self.names_text = True

    def everywhere(self) -> list[bytes]:
        return [*self.filters, *(part for word in self.words for part in (b"TEXT", text(word)))]

    def in_headers(self) -> list[bytes]:
        """Servers keep these headers in an index, so this is quick where reading every body is not."""
        either = ((b"OR", b"FROM", text(word), b"SUBJECT", text(word)) for word in self.words)
        return [*self.filters, *(part for criteria in either for part in criteria)]
