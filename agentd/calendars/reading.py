"""From iCalendar text to occurrences. Each series is read alone, so that a bad one hides no others.

It runs in the process of `child.py`.
"""

import re
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import icalendar
import recurring_ical_events
from icalendar.timezone import tzp

from agentd.calendars.models import DAY, Document, Listing, Occurrence, local

SERIES_TIMEOUT = 1.5  # seconds of processor time
TOTAL_TIMEOUT = 20
MAX_OCCURRENCES = 5000
MAX_TITLE_LENGTH = 200
MAX_NOTES_LENGTH = 8000
# The patterns begin with a newline in place of `^`, which makes searching a long feed several times faster.
FLAGS = re.MULTILINE | re.IGNORECASE


class TooSlow(BaseException):
    """Not an `Exception`, which the libraries would catch."""


@dataclass(frozen=True)
class Series:
    """The text of the events that share a UID, and of what they need from their document."""

    document: int
    events: str
    header: str


def expand(documents: Sequence[Document], start: datetime, end: datetime, zone: tzinfo, query: str = "") -> Listing:
    listing, deadline = Listing(), time.process_time() + TOTAL_TIMEOUT
    near = [series for index, document in enumerate(documents) for series in _split(index, document.text, start, end)]
    near = [series for series in near if matches(query, series.events.replace("\\", ""))]
    near.sort(key=lambda series: _cost(series.events))
    header = ""
    for done, series in enumerate(near):
        if time.process_time() > deadline:
            listing.problems.append(f"There was no time to read {len(near) - done:,} events. Ask for a shorter time.")
            break
        if series.header != header:  # the library remembers zones by name, and documents may differ on them
            tzp.use_default()
            header = series.header
        try:
            with _time_limit(SERIES_TIMEOUT):
                found = list(_occurrences(series, start, end, zone))
            listing.occurrences += [each for each in found if matches(query, each.title, each.location, each.notes)]
        except (TooSlow, Exception) as error:
            tzp.use_default()  # an interrupted zone is left locked
            cause = "Its repeats take too long to work out" if isinstance(error, TooSlow | MemoryError) else str(error)
            title, name = _value("SUMMARY", series.events)[:60], documents[series.document].calendar.name
            listing.problems.append(f"The event {title!r} in {name} was left out: {_line(cause).rstrip('.')}.")
    listing.occurrences.sort(key=lambda each: (each.start.timestamp(), each.title))
    if len(listing.occurrences) > MAX_OCCURRENCES:
        del listing.occurrences[MAX_OCCURRENCES:]
        listing.problems.append(f"Only the first {MAX_OCCURRENCES:,} events were read. Ask for a shorter time.")
    return listing


def matches(query: str, *texts: str) -> bool:
    text = " ".join(texts).casefold()
    return all(word in text for word in query.casefold().split())


def values(event: Any, name: str) -> list[Any]:
    """Of a property that may occur several times."""
    found = event.get(name, [])
    return found if isinstance(found, list) else [found]


def _split(index: int, text: str, start: datetime, end: datetime) -> Iterator[Series]:
    """Those that may occur in the span. Parsing is slow, so the rest are ruled out by their text."""
    text = re.sub(r"\n[ \t]", "", f"\n{text}".replace("\r\n", "\n").replace("\r", "\n"))
    first, last = f"{start - 3 * DAY:%Y%m%d}", f"{end + 2 * DAY:%Y%m%d}"
    by_uid: dict[str, list[str]] = {}
    for number, event in enumerate(_components("VEVENT", text)):
        by_uid.setdefault(_value("UID", event) or f"\n{number}", []).append(event)
    # A zone that the system knows is read from the system.
    zones = [zone for zone in _components("VTIMEZONE", text) if not _is_known(_value("TZID", zone))]
    header = "".join(zones)
    if _is_known(default := _value("X-WR-TIMEZONE", text)):
        header = f"X-WR-TIMEZONE:{default}\n{header}"
    for events in map("".join, by_uid.values()):
        if _may_occur(events, first, last):
            yield Series(index, events, header)


def _components(name: str, text: str) -> Iterator[str]:
    for part in re.split(rf"\nBEGIN:{name}[ \t]*$", text, flags=FLAGS)[1:]:
        end = re.search(rf"\nEND:{name}", part, FLAGS)
        yield f"BEGIN:{name}{part[: end.end()] if end else part}\n"


def _value(name: str, text: str) -> str:
    found = re.search(rf"\n{name}(?:;[^:\n]*)?:(.*)", text, FLAGS)
    return found[1].strip() if found else ""


@cache
def _is_known(zone: str) -> bool:
    try:
        return bool(ZoneInfo(zone))
    except (KeyError, ValueError, OSError):
        return False


def _may_occur(events: str, first: str, last: str) -> bool:
    if re.search(r"\n(RDATE|RECUR.*THISANDFUTURE|DURATION(?!:(PT(1?\dH)?(\d{1,3}M)?(0S)?|P1D)$))", events, FLAGS):
        return True
    days = re.findall(r"\nDT(?:START|END)\b.*:(\d{8})", events, FLAGS)
    if not days or min(days) > last:
        return not days
    for rule in re.findall(r"\nRRULE.*", events, FLAGS):
        # Its last occurrence may start at UNTIL and be long, so only a rule that ended years ago is ruled out.
        until = re.search(r"UNTIL=(\d{4})", rule)
        if not until or int(until[1]) + 1 >= int(first[:4]):
            return True
    return bool(max(days) >= first)


def _cost(events: str) -> int:
    """Plain events are read first and odd rules last, so that those are the ones that run out of time."""
    rule = _value("RRULE", events).upper()
    return bool(rule) + bool(re.search("SECOND|MINUTE|HOUR|SETPOS|BYMONTHDAY|YEARDAY", rule))


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _occurrences(series: Series, start: datetime, end: datetime, zone: tzinfo) -> Iterator[Occurrence]:
    calendar = icalendar.Calendar.from_ical(f"BEGIN:VCALENDAR\n{series.header}{series.events}END:VCALENDAR\n")
    if not (parts := calendar.walk("VEVENT")) or not all("DTSTART" in part for part in parts):
        raise ValueError("It has no start")
    repeats = any(name in part for part in parts for name in ("RRULE", "RDATE", "RECURRENCE-ID"))
    addresses = [str(each) for part in parts for each in values(part, "ATTENDEE")]
    addresses += [str(part["ORGANIZER"]) for part in parts if addresses and "ORGANIZER" in part]
    people = tuple(sorted({re.sub("(?i)^mailto:", "", address) for address in addresses}))
    for event in recurring_ical_events.of(calendar).between(start - DAY, end + DAY):
        begins, ends = local(event["DTSTART"].dt, zone), local(event["DTEND"].dt, zone)
        is_within = begins.timestamp() >= start.timestamp() or ends.timestamp() > start.timestamp()
        if not is_within or begins.timestamp() >= end.timestamp() or event.get("STATUS", "").upper() == "CANCELLED":
            continue
        all_day = not isinstance(event["DTSTART"].dt, datetime)
        yield Occurrence(
            document=series.document,
            title=_line(event.get("SUMMARY", "")) or "(no title)",
            start=begins,
            end=ends,
            all_day=all_day,
            repeats=repeats,
            # A birthday does not fill the day, unless it says so.
            busy=str(event.get("TRANSP", "TRANSPARENT" if all_day else "OPAQUE")).upper() == "OPAQUE",
            location=_line(event.get("LOCATION", "")),
            notes=str(event.get("DESCRIPTION", ""))[:MAX_NOTES_LENGTH],
            people=people,
        )


def _line(text: object) -> str:
    return " ".join(str(text).split())[:MAX_TITLE_LENGTH]
