"""Reads every calendar, and plans and makes changes."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import TYPE_CHECKING, TypeVar
from uuid import NAMESPACE_URL, uuid5

from agentd.calendars import child
from agentd.calendars.accounts import Accounts
from agentd.calendars.models import (
    DAY,
    REMOVE,
    Account,
    Calendar,
    Change,
    Document,
    Listing,
    Occurrence,
    Span,
    Written,
    local,
    parse_time,
)
from agentd.errors import UserError, explain

if TYPE_CHECKING:
    from agentd.calendars.client import Client

T = TypeVar("T")
R = TypeVar("R")
SEARCHED = timedelta(days=366)  # for an event whose date is not given
MORNING, EVENING, DAYTIME = time(8), time(22), timedelta(hours=14)
DEFAULT_LENGTH = timedelta(hours=1)
MAX_CONNECTIONS = 8


@dataclass(frozen=True)
class Plan:
    """A change, with the event that it concerns."""

    change: Change
    document: Document  # with no text, for a new event
    occurrence: Occurrence | None
    span: Span | None  # its new time, if it gets one

    @property
    def people(self) -> tuple[str, ...]:
        """Those whom the server may write to."""
        return tuple(dict.fromkeys([*(self.occurrence.people if self.occurrence else ()), *self.change.invite]))


class CalendarService:
    def __init__(self, accounts: Accounts, zone: Callable[[], tzinfo]) -> None:
        self.accounts = accounts
        self.zone = zone

    def window(self, start: str, end: str) -> tuple[datetime, datetime]:
        first, last = (local(parse_time(text, self.zone()), self.zone()) for text in (start, end))
        if last < first:
            raise UserError("`end` is before `start`.")
        return first, last if last > first else first + DAY

    def read(self, start: datetime, end: datetime, query: str = "") -> tuple[Listing, list[Document]]:
        problems: list[str] = []

        def fetch(calendar: Calendar) -> list[Document]:
            client = self._client(calendar.account)
            # A day more, since the server does not know the zone of all-day events.
            return client.documents(calendar, start - DAY, end + DAY) if calendar.url else [client.feed()]

        documents = _gather(fetch, self.calendars(problems), lambda calendar: calendar.name, problems)
        listing = child.run("reading.expand", documents, start, end, self.zone(), query) if documents else Listing()
        return Listing(listing.occurrences, problems + listing.problems), documents

    def calendars(self, problems: list[str]) -> list[Calendar]:
        """Those of every account that answers. What is wrong with the others is added to `problems`."""

        def of(account: Account) -> list[Calendar]:
            is_feed = account.kind == "ics"
            return [Calendar(account.name, account.name)] if is_feed else self.accounts.client(account).calendars()

        return _gather(of, self.accounts.store.all(), lambda account: account.name, problems)

    def plan(self, change: Change, now: float) -> Plan:
        if not change.title.strip():
            raise UserError("Give a `title`.")
        if change.action == "create":
            return Plan(change, Document(self._destination(change), ""), None, self._span(change, None))
        if change.repeat:
            raise UserError("Only a new event takes `repeat`. Cancel the series and create another.")
        if change.action == "cancel" and change.has_details:
            raise UserError("To change an event's details or people, use `edit`. `cancel` removes the event.")
        has_time = bool(change.start or change.end)
        if change.action == "edit" and not (change.has_details or has_time):
            raise UserError(
                f'Give `rename`, `location`, `notes`, `invite` or `uninvite`. "{REMOVE}" empties a place or notes.'
            )
        occurrence, document = self._find(change, now)
        if change.invite or change.uninvite:
            self._check_invitations(document.calendar)
        if strangers := set(change.uninvite) - {address.lower() for address in occurrence.people}:
            raise UserError(f"{min(strangers)} is not invited to that event.")
        moves = change.action == "move" or (change.action == "edit" and has_time)
        return Plan(change, document, occurrence, self._span(change, occurrence) if moves else None)

    def apply(self, plan: Plan, key: str) -> Written:
        """A new event's UID comes from `key`, so the same key never makes two."""
        document, change = plan.document, plan.change
        account = self.accounts.store.find(document.calendar.account)
        url, organiser = document.url, account.address or account.user
        if not plan.occurrence:
            uid = str(uuid5(NAMESPACE_URL, key))
            url = f"{document.calendar.url.rstrip('/')}/{uid}.ics"
            text = child.run("editing.create", uid, change, plan.span, organiser)
        elif change.action == "cancel" and (change.series or not plan.occurrence.repeats):
            text = ""
        else:
            text = child.run("editing.edit", document.text, plan.occurrence, plan.span, change, organiser)
        return self._write(Written(account.name, url, document.text, text), document.etag if plan.occurrence else None)

    def undo(self, written: Written) -> Written:
        """Only if the event is still as the change left it."""
        text, etag = self._client(written.account).get(written.url)
        opposite = Written(written.account, written.url, before=written.after, after=written.before)
        if _content(text) == _content(written.before):
            return opposite
        if _content(text) != _content(written.after):
            raise UserError("The event has been changed since.")
        return self._write(opposite, etag if text else None)

    def _write(self, change: Written, etag: str | None) -> Written:
        client = self._client(change.account)
        try:
            client.write(change.url, change.after, etag)
        except ConnectionError as error:
            raise UserError(f"{error} The change may have been made: look before you repeat it.") from None
        with suppress(UserError, ConnectionError):  # servers rewrite what they are given
            return replace(change, after=change.after and client.get(change.url)[0])
        return change

    def _client(self, account: str) -> "Client":
        return self.accounts.client(self.accounts.store.find(account))

    def _destination(self, change: Change) -> Calendar:
        problems: list[str] = []
        writable = [calendar for calendar in self.calendars(problems) if calendar.writable]
        named = [calendar for calendar in writable if _is_named(calendar, change.calendar)]
        # While an account is down, the first calendar that answers may not be the usual one.
        if not named or (problems and not change.calendar):
            names = ", ".join(calendar.name for calendar in writable) or "none"
            raise UserError(" ".join([*problems, f"Name a `calendar` that can be changed: {names}."]))
        if change.invite:
            self._check_invitations(named[0])
        return named[0]

    def _check_invitations(self, calendar: Calendar) -> None:
        if not self.accounts.store.find(calendar.account).address:
            raise UserError(f"The server of {calendar.name} sends no invitations. Leave out `invite` and `uninvite`.")

    def _find(self, change: Change, now: float) -> tuple[Occurrence, Document]:
        on = parse_time(change.on, self.zone()) if change.on else None
        start = local(on or datetime.fromtimestamp(now, self.zone()).date(), self.zone())
        listing, documents = self.read(start, start + (DAY if on else SEARCHED), change.title)
        words = change.title.casefold().split()
        found = [
            each
            for each in listing.occurrences
            if all(word in each.title.casefold() for word in words)
            and _is_named(documents[each.document].calendar, change.calendar)
            and (not isinstance(on, datetime) or each.start == on)
        ]
        found = [each for each in found if each.title.casefold().split() == words] or found
        if not found:
            raise UserError(" ".join(["No such event was found. Check `title` and `on`.", *listing.problems[:3]]))
        if not (found := [each for each in found if documents[each.document].calendar.writable]):
            raise UserError("That event is in a calendar that can only be read.")
        # Copies that look alike cannot be told apart, so the first is taken.
        looks = {(each.start, each.title, documents[each.document].calendar.name): each for each in reversed(found)}
        if len({each.document for each in found} if change.series else looks) > 1:
            some = "; ".join(f"{at:%Y-%m-%d %H:%M} {title} ({name})" for at, title, name in sorted(looks)[:5])
            raise UserError(f"Several events fit. Give `on`, `calendar` or `series`: {some}.")
        return found[0], documents[found[0].document]

    def _span(self, change: Change, old: Occurrence | None) -> Span:
        if not change.start:
            raise UserError("Give a `start`.")
        zone = self.zone()
        given, until = parse_time(change.start, zone), parse_time(change.end, zone) if change.end else None
        if old and not old.all_day and not isinstance(given, datetime):  # another day, at the same time
            given = datetime.combine(given, old.start.time())
        start, all_day = local(given, zone), not isinstance(given, datetime)
        if until and isinstance(until, datetime) == all_day:
            raise UserError("`start` and `end` must both be dates, or both have a time.")
        if all_day:
            end = local(until, zone) if until else start + (old.end - old.start if old else DAY)
            end = end + DAY if end == start else end
        else:
            length = old.end.astimezone(UTC) - old.start if old and not old.all_day else DEFAULT_LENGTH
            end = local(until or start.astimezone(UTC) + length, zone)
        if end.timestamp() < start.timestamp():
            raise UserError("`end` is before `start`.")
        return Span(start, end, all_day)


def free_time(occurrences: Sequence[Occurrence], start: datetime, end: datetime, minutes: int) -> list[Span]:
    """The gaps of at least this length, without nights if `skips_nights`. The occurrences are in order."""
    if not skips_nights(start, end, minutes):
        return _gaps(occurrences, start, end, minutes)
    days = (start.date() + number * DAY for number in range((end.date() - start.date()).days + 1))
    daytimes = ([datetime.combine(day, each, start.tzinfo) for each in (MORNING, EVENING)] for day in days)
    return [gap for first, last in daytimes for gap in _gaps(occurrences, max(first, start), min(last, end), minutes)]


def skips_nights(start: datetime, end: datetime, minutes: int) -> bool:
    """Not for a short window, whose hours the owner chose, nor for a gap that is too long to fit in one daytime."""
    return end - start > DAYTIME >= timedelta(minutes=minutes)


def _gaps(occurrences: Sequence[Occurrence], start: datetime, end: datetime, minutes: int) -> list[Span]:
    busy = [(each.start.timestamp(), each.end.timestamp()) for each in occurrences if each.busy]
    gaps, free_from = [], start.timestamp()
    for begins, ends in [*busy, (end.timestamp(), end.timestamp())]:
        free_until = min(begins, end.timestamp())
        if free_until - free_from >= minutes * 60:
            first, last = (datetime.fromtimestamp(moment, start.tzinfo) for moment in (free_from, free_until))
            gaps.append(Span(first, last, all_day=False))
        free_from = max(free_from, ends)
    return gaps


def _gather(
    fetch: Callable[[T], list[R]], items: Sequence[T], name: Callable[[T], str], problems: list[str]
) -> list[R]:
    """Side by side. One that fails hides no others."""

    def attempt(item: T) -> list[R]:
        try:
            return fetch(item)
        except (UserError, OSError, ValueError) as error:
            cause = str(error) if isinstance(error, ConnectionError) else explain(error)
            problems.append(f"{name(item)} could not be read. {cause}")
            return []

    with ThreadPoolExecutor(MAX_CONNECTIONS) as pool:
        return [each for found in pool.map(attempt, items) for each in found]


def _is_named(calendar: Calendar, name: str) -> bool:
    return name.casefold() in ("", calendar.name.casefold(), calendar.account)


def _content(text: str) -> list[str]:
    """Without what a server may change whenever it stores an event."""
    lines = re.sub(r"\r?\n[ \t]", "", text).splitlines()
    return sorted(line for line in lines if line and not line.startswith(("DTSTAMP", "LAST-MODIFIED", "PRODID")))
