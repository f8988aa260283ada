"""Accounts, what is read from them, and the changes that can be made."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Literal

from agentd.errors import UserError

DAY = timedelta(days=1)
REMOVE = "-"  # as a place or notes. Not empty text, which some models give for every argument that they do not use


@dataclass(frozen=True)
class Account:
    name: str
    kind: Literal["caldav", "google", "ics"]
    url: str = ""  # of the collection that holds its calendars. An ICS address is a secret, and is not stored here
    user: str = ""
    address: str = ""  # the owner's, as the organiser of invitations. Empty if the server sends none
    read_only: bool = False

    @property
    def secret(self) -> str:
        """The name under which its password or ICS address is stored."""
        return f"CALENDAR_{self.name.upper().replace('-', '_')}"

    @property
    def sign_in(self) -> str:
        return f"calendar:{self.name}"


@dataclass(frozen=True)
class Calendar:
    account: str
    name: str
    url: str = ""
    writable: bool = False
    on_radicale: bool = False


@dataclass(frozen=True)
class Document:
    """iCalendar text: one event or series of a CalDAV server, or all that is at an ICS address."""

    calendar: Calendar
    text: str
    url: str = ""
    etag: str = ""


@dataclass(frozen=True)
class Occurrence:
    document: int  # the index of the document that it came from
    title: str
    start: datetime
    end: datetime
    all_day: bool
    repeats: bool
    busy: bool
    location: str
    notes: str
    people: tuple[str, ...]  # the attendees and organisers of its whole series


@dataclass
class Listing:
    occurrences: list[Occurrence] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what could not be read


@dataclass(frozen=True)
class Change:
    action: Literal["create", "move", "edit", "cancel"]
    title: str
    on: str = ""  # this and the next two are ISO 8601
    start: str = ""
    end: str = ""
    series: bool = False
    repeat: str = ""
    location: str = ""
    notes: str = ""
    invite: tuple[str, ...] = ()
    calendar: str = ""
    rename: str = ""
    uninvite: tuple[str, ...] = ()

    @property
    def has_details(self) -> bool:
        """Whether it sets anything but the time."""
        return bool(self.rename or self.location or self.notes or self.invite or self.uninvite)


@dataclass(frozen=True)
class Span:
    """An all-day one runs from midnight to midnight in the owner's zone."""

    start: datetime
    end: datetime
    all_day: bool


@dataclass(frozen=True)
class Written:
    """What it takes to undo a change. Empty text stands for no event."""

    account: str
    url: str
    before: str
    after: str


def parse_time(text: str, zone: tzinfo) -> date | datetime:
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"{text!r} is not a time. Write it as 2027-03-01 or 2027-03-01T14:30.") from None
    if not 1900 <= parsed.year <= 2200:
        raise UserError(f"{text} is not between the years 1900 and 2200.")
    return parsed.date() if len(text.strip()) <= len("2027-03-01") else local(parsed, zone)


def local(moment: date | datetime, zone: tzinfo) -> datetime:
    """A date stands for its midnight, and a time with no zone is in this one."""
    moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    # By way of UTC, which turns a time that a clock change skips into a real one.
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC).astimezone(zone)
