"""Turns a search such as `from:ada is:unread "gas bill"` into IMAP's criteria."""

import re
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Self

from agentd.errors import UserError

MAX_QUERY_LENGTH = 500
TERM = re.compile(r'(-(?=[^\s\d-]))?(?:(\w+):)?(?:"([^"]*)"|(\S+))')
BRACKETED = re.compile(r"(?<!\S)(\w+:)?\(([^()]* OR [^()]*)\)")
FIELDS = ("from", "to", "cc", "subject", "body")
STATES = {"unread": b"UNSEEN", "read": b"SEEN", "flagged": b"FLAGGED", "starred": b"FLAGGED", "answered": b"ANSWERED"}
DATES = {"since": b"SINCE", "after": b"SINCE", "newer_than": b"SINCE", "before": b"BEFORE", "older_than": b"BEFORE"}
DAYS = {"d": 1, "w": 7, "m": 30, "y": 365}
FOLDERS = ("in", "label", "folder")
# Gmail has these. Taken as words, they would match nothing, and the model would report that there is no such mail.
UNSUPPORTED = (
    "has",
    "category",
    "filename",
    "larger",
    "smaller",
    "size",
    "list",
    "bcc",
    "newer",
    "older",
    "date",
    "on",
)
SYNTAX = "Use words, OR, -WORD, from: to: cc: subject: body: is: has:attachment since: before: in: or account:."
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def text(value: str) -> bytes:
    """One string, whatever it holds. What is not ASCII goes as a literal, which needs no quotes."""
    value = re.sub(r"[\x00-\x1f\x7f]", " ", value)
    return ('"' + re.sub(r'(["\\])', r"\\\1", value) + '"' if value.isascii() else value).encode(errors="replace")


def day(when: date) -> bytes:
    return f"{when.day}-{MONTHS[when.month - 1]}-{when.year:04}".encode()


@dataclass(frozen=True)
class Term:
    criteria: list[bytes]
    in_headers: list[bytes]  # the nearest that needs no message's body


@dataclass
class Query:
    groups: list[list[Term]] = field(default_factory=list)  # a message must match one term of each group
    folder: str | None = None
    account: str | None = None
    has_words: bool = False
    names_text: bool = False  # otherwise it only asks what is in the inbox

    @classmethod
    def parse(cls, typed: str, today: date) -> Self:
        if len(typed) > MAX_QUERY_LENGTH:
            raise UserError(f"The query is longer than {MAX_QUERY_LENGTH} characters. Use a few words.")
        query, joins = cls(), False
        for match in TERM.finditer(BRACKETED.sub(_unbracketed, typed)):
            if match[0] in ("OR", "AND"):
                joins = match[0] == "OR" and bool(query.groups)
            elif term := query._term(match, today):
                if not joins:
                    query.groups.append([])
                query.groups[-1].append(term)
                joins = False
        return query

    def _term(self, match: re.Match[str], today: date) -> Term | None:
        sign, key, value = [b"NOT"] if match[1] else [], (match[2] or "").lower(), match[3] or match[4] or ""
        if key in FOLDERS or key == "account":
            if sign:
                raise UserError(f"`{key}:` cannot be negated. Spam and trash are searched only if you name them.")
            setattr(self, "account" if key == "account" else "folder", value)
            return None
        if criteria := _filter(key, value, today):
            self.names_text |= key in FIELDS and not sign
            return Term(sign + criteria, sign + criteria)
        if not value:
            return None
        self.has_words = True
        self.names_text |= not sign
        word = text(f"{match[2]}:{value}" if key else value)
        return Term([*sign, b"TEXT", word], [*sign, b"OR", b"FROM", word, b"SUBJECT", word])

    def everywhere(self) -> list[bytes]:
        return [part for group in self.groups for part in any_of([term.criteria for term in group])]

    def in_headers(self) -> list[bytes]:
        """Servers keep these headers in an index, so this is quick where reading every body is not."""
        return [part for group in self.groups for part in any_of([term.in_headers for term in group])]


def any_of(alternatives: list[list[bytes]]) -> list[bytes]:
    return [b"OR"] * (len(alternatives) - 1) + [part for criteria in alternatives for part in criteria]


def _unbracketed(match: re.Match[str]) -> str:
    """`from:(ada OR bo)` becomes `from:ada OR from:bo`. OR binds tighter than a space, so no brackets are needed."""
    return " OR ".join(f"{match[1] or ''}{each.strip()}" for each in match[2].split(" OR "))


def _filter(key: str, value: str, today: date) -> list[bytes] | None:
    """None if the key is no operator, as in `10:30`."""
    if key == "is":
        if value.lower() not in STATES:
            raise UserError(f"`is:` takes one of: {', '.join(STATES)}.")
        return [STATES[value.lower()]]
    if key in DATES:
        return [DATES[key], day(_date(key, value.lower(), today))]
    if key in FIELDS:
        return [key.upper().encode(), text(value)]
    if key == "has" and value.lower() in ("attachment", "attachments"):
        return [b"HEADER", b"Content-Type", text("multipart/mixed")]
    if key in UNSUPPORTED:
        raise UserError(f"`{key}:{value}` is not supported. {SYNTAX}")
    return None


def _date(key: str, value: str, today: date) -> date:
    value = {"today": "0d", "yesterday": "1d"}.get(value, value)
    try:
        if ago := re.fullmatch(r"(\d{1,3})([dwmy])", value):
            return today - timedelta(days=int(ago[1]) * DAYS[ago[2]])
        return date.fromisoformat(value.replace("/", "-")[:10])
    except ValueError:
        raise UserError(f"Write the date as in {key}:2031-05-17, or {key}:7d for a week ago.") from None
