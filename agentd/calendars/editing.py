"""Makes and changes iCalendar text, and keeps whatever else it holds. It runs in the process of `child.py`."""

from copy import deepcopy
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

import icalendar
import recurring_ical_events
from dateutil.rrule import rrulestr

from agentd.calendars.models import DAY, REMOVE, Change, Occurrence, Span, local
from agentd.calendars.reading import values
from agentd.errors import UserError

WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
TOO_INTRICATE = "This series cannot be moved in that way. Move single occurrences, or cancel it and create a new one."


def create(uid: str, change: Change, span: Span, organiser: str) -> str:
    event = icalendar.Event()
    _replace(event, UID=uid, SUMMARY=change.title)
    _set_details(event, change, organiser)
    _set_span(event, span)
    if change.repeat:
        event.add("RRULE", _rule(change.repeat, span))
    _stamp(event)
    calendar = icalendar.Calendar({"VERSION": "2.0", "PRODID": "-//agentd//EN"})
    calendar.add_component(event)
    return _text(calendar)


def edit(text: str, occurrence: Occurrence, span: Span | None, change: Change, organiser: str) -> str:
    """`span` is its new time, if it has one. The result is empty if no event is left."""
    calendar: Any = icalendar.Calendar.from_ical(text)
    parts, zone = calendar.walk("VEVENT"), occurrence.start.tzinfo or UTC
    if any(part["RECURRENCE-ID"].params.get("RANGE") for part in parts if "RECURRENCE-ID" in part):
        raise UserError("This series changes partway through, so change it in a calendar app.")
    master = next((part for part in parts if "RECURRENCE-ID" not in part), None)
    slot = _slot(calendar, occurrence, zone)
    exception = next((part for part in parts if part is not master and _same(part["RECURRENCE-ID"].dt, slot)), None)
    if change.action == "cancel":
        calendar.subcomponents = [part for part in calendar.subcomponents if part is not exception]
        if master is not None:
            master.add("EXDATE", _like(slot, master["DTSTART"].dt))
            _stamp(master)
        return _text(calendar) if calendar.walk("VEVENT") else ""
    if master is not None and not occurrence.repeats:
        changed = [master]
        if span:
            _set_span(master, span)
    elif master is not None and change.series:
        changed = parts
        if span:
            _move_series(master, parts, exception, slot, span, zone)
    else:
        if exception is None:
            exception = _exception(master, slot)
            calendar.add_component(exception)
        changed = [exception]
        _set_span(exception, span or Span(occurrence.start, occurrence.end, occurrence.all_day))
    for part in changed:
        _set_details(part, change, organiser)
        _stamp(part)
    return _text(calendar)


def _set_details(event: Any, change: Change, organiser: str) -> None:
    texts = {"SUMMARY": change.rename, "LOCATION": change.location, "DESCRIPTION": change.notes}
    _replace(event, **{name: text for name, text in texts.items() if text})
    _replace(event, **{name: None for name in ("LOCATION", "DESCRIPTION") if texts[name] == REMOVE})
    if not (change.invite or change.uninvite):
        return
    if "ORGANIZER" not in event:
        event.add("ORGANIZER", f"mailto:{organiser}")
    elif _address(event["ORGANIZER"]) != organiser.lower():
        raise UserError("Someone else organises this event, and only they can change who is invited.")
    kept = [person for person in values(event, "ATTENDEE") if _address(person) not in change.uninvite]
    _replace(event, ATTENDEE=kept or None)
    for address in change.invite:
        if address.lower() not in map(_address, kept):
            event.add("ATTENDEE", f"mailto:{address}", {"RSVP": "TRUE", "PARTSTAT": "NEEDS-ACTION"})


def _address(person: Any) -> str:
    return str(person).lower().removeprefix("mailto:")


def _slot(calendar: Any, occurrence: Occurrence, zone: tzinfo) -> Any:
    """When the occurrence would start if it had never been moved."""
    for event in recurring_ical_events.of(calendar).between(occurrence.start - DAY, occurrence.start + DAY):
        if local(event["DTSTART"].dt, zone).timestamp() == occurrence.start.timestamp():
            return event.get("RECURRENCE-ID", event["DTSTART"]).dt
    raise UserError("The event is no longer there.")


def _exception(master: Any, slot: date) -> Any:
    event = deepcopy(master)
    for name in ("RRULE", "RDATE", "EXDATE", "EXRULE"):
        event.pop(name, None)
    event.add("RECURRENCE-ID", _like(slot, master["DTSTART"].dt))
    return event


def _move_series(master: Any, parts: list[Any], chosen: Any, slot: date, span: Span, zone: tzinfo) -> None:
    """Everything shifts on the series' own clock, so that exceptions still name their occurrences."""
    first = master["DTSTART"].dt
    if span.all_day == isinstance(first, datetime):
        raise UserError(TOO_INTRICATE)
    clock = getattr(first, "tzinfo", None) or zone
    old, new = _like(slot, first), _like(span.start.date() if span.all_day else span.start.astimezone(clock), first)
    shift, length = new - old, span.end - span.start

    def shifted(moment: date) -> Any:
        return _like(moment, first) + shift

    for rule in values(master, "RRULE"):
        _shift_rule(rule, first, first + shift)
        if "UNTIL" in rule:
            until = rule["UNTIL"][0]
            is_utc = getattr(until, "tzinfo", None)
            rule["UNTIL"] = [(until.astimezone(clock) + shift).astimezone(UTC) if is_utc else shifted(until)]
    for name in ("EXDATE", "RDATE"):
        moments = [each.dt for group in values(master, name) for each in group.dts]
        if not all(isinstance(moment, date) for moment in moments):  # a period
            raise UserError(TOO_INTRICATE)
        master.pop(name, None)
        for moment in moments:
            master.add(name, shifted(moment))
    for part in parts:
        origin = part.get("RECURRENCE-ID", part["DTSTART"]).dt
        if part is chosen or _same(origin, part["DTSTART"].dt):  # one that was moved by itself stays where it is
            _replace(part, DTSTART=shifted(origin), DTEND=shifted(origin) + length, DURATION=None)
        if part is not master:
            _replace(part, **{"RECURRENCE-ID": shifted(origin)})


def _shift_rule(rule: Any, old: date, new: date) -> None:
    days, frequency = new.toordinal() - old.toordinal(), rule["FREQ"][0]
    limits = {name for name in rule if name.startswith("BY")}
    if limits & {"BYHOUR", "BYMINUTE", "BYSECOND"}:
        raise UserError(TOO_INTRICATE)
    if not days:
        return
    if limits == {"BYDAY"} and frequency in ("DAILY", "WEEKLY"):
        rule.setdefault("WKST", ["MO"])  # which decides the weeks that an INTERVAL skips
        for name in ("BYDAY", "WKST"):
            rule[name] = [WEEKDAYS[(WEEKDAYS.index(day) + days) % 7] for day in rule[name]]
    elif limits or (frequency in ("MONTHLY", "YEARLY") and (old.month != new.month or max(old.day, new.day) > 28)):
        raise UserError(TOO_INTRICATE)


def _rule(text: str, span: Span) -> Any:
    try:
        rule = icalendar.vRecur.from_ical(text.strip().upper().removeprefix("RRULE:"))
        if rule["FREQ"][0] not in ("DAILY", "WEEKLY", "MONTHLY", "YEARLY") or rule.get("INTERVAL", [1])[0] < 1:
            raise ValueError(text)
        if until := rule.get("UNTIL"):  # it must be a date for an all-day event, and otherwise in UTC
            last = until[0] if isinstance(until[0], datetime) else datetime.combine(until[0], span.start.time())
            last = local(last, span.start.tzinfo or UTC)
            rule["UNTIL"] = [last.date() if span.all_day else last.astimezone(UTC)]
        start = span.start.replace(tzinfo=None) if span.all_day else span.start
        first = rrulestr(rule.to_ical().decode(), dtstart=start).after(start - timedelta(seconds=1))
    except (ValueError, KeyError, TypeError):
        raise UserError("`repeat` must be a daily or rarer rule, such as FREQ=WEEKLY;BYDAY=MO,WE;COUNT=10.") from None
    if first != start:
        raise UserError("`start` must be the first occurrence of `repeat`.")
    return rule


def _like(moment: date, model: date) -> Any:
    """As a date, a time with no zone, or a time in the model's zone: whichever the model is."""
    if not isinstance(model, datetime):
        return moment.date() if isinstance(moment, datetime) else moment
    if not isinstance(moment, datetime):
        return datetime.combine(moment, model.timetz())
    return moment.astimezone(model.tzinfo) if moment.tzinfo and model.tzinfo else moment.replace(tzinfo=model.tzinfo)


def _same(one: date, other: date) -> bool:
    return bool(_like(one, other) == other)


def _set_span(event: Any, span: Span) -> None:
    zone = getattr(event["DTSTART"].dt, "tzinfo", None) if "DTSTART" in event else None

    def value(moment: datetime) -> date:
        moment = moment if span.all_day else moment.astimezone(zone or moment.tzinfo)
        # The second of two hours that a clock change repeats can be written only in UTC.
        return moment.date() if span.all_day else moment.astimezone(UTC) if moment.fold else moment

    _replace(event, DTSTART=value(span.start), DTEND=value(span.end), DURATION=None)


def _replace(event: Any, **properties: Any) -> None:
    for name, value in properties.items():
        event.pop(name, None)
        if value is not None:
            event.add(name, value)


def _stamp(event: Any) -> None:
    now = datetime.now(UTC).replace(microsecond=0)
    # Only attendees need the number, and a server may refuse the lower one that an undo would bring back.
    if "ATTENDEE" in event and "DTSTAMP" in event:
        _replace(event, SEQUENCE=int(event.get("SEQUENCE", 0)) + 1)
    _replace(event, **{"DTSTAMP": now, "LAST-MODIFIED": now})


def _text(calendar: Any) -> str:
    calendar.add_missing_timezones()
    return str(calendar.to_ical(sorted=False).decode())
