"""Reading and editing iCalendar text."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.calendars import child, editing, reading
from agentd.calendars.models import DAY, Calendar, Change, Document, Span, local
from agentd.errors import UserError
from tests.support.calendars import event, ics

OSLO = ZoneInfo("Europe/Oslo")
YEAR = datetime(2027, 1, 1, tzinfo=OSLO), datetime(2028, 1, 1, tzinfo=OSLO)
ZONES = st.sampled_from(["Europe/Oslo", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"]).map(ZoneInfo)
# The weeks before the clocks change in these zones.
DAYS = st.builds(
    lambda day, later: day + later * DAY, st.sampled_from([date(2027, 3, 8), date(2027, 9, 28)]), st.integers(0, 30)
)
TIMES = st.builds(time, st.integers(4, 23), st.sampled_from([0, 30]))


def documents(text):
    return [Document(Calendar("a", "Home"), text)]


def read(text, zone=OSLO, span=YEAR):
    listing = reading.expand(documents(text), *span, zone)
    assert not listing.problems
    return listing.occurrences


def starts(text, zone=OSLO):
    return [each.start.timestamp() for each in read(text, zone)]


def hour(start):
    return Span(start, start + timedelta(hours=1), all_day=False)


@settings(max_examples=30)
@given(ZONES, ZONES, DAYS, TIMES, st.sampled_from([1, 7, 14]), st.permutations(range(5)), st.integers(-2, 2), TIMES)
def test_a_series_keeps_its_clock_time_through_clock_changes_and_edits(zone, owner, day, at, step, picks, days, later):
    slots = [datetime.combine(day + number * step * DAY, at, zone) for number in range(5)]
    weekday = editing.WEEKDAYS[day.weekday()]
    rule = "FREQ=DAILY" if step == 1 else f"FREQ=WEEKLY;INTERVAL={step // 7};BYDAY={weekday}"
    rule += f";UNTIL={slots[-1].astimezone(UTC):%Y%m%dT%H%M%SZ}"
    text = ics(event("Yoga", f"DTSTART;TZID={zone}:{slots[0]:%Y%m%dT%H%M%S}", "DURATION:PT1H", f"RRULE:{rule}"))
    assert starts(text, owner) == [slot.timestamp() for slot in slots]

    def change(text, start, to, series=False):
        (found,) = [each for each in read(text, owner) if each.start.timestamp() == start.timestamp()]
        wanted = Change("move" if to else "cancel", "", series=series)
        return editing.edit(text, found, to and hour(local(to, owner)), wanted, "")

    cancelled, moved, chosen, *rest = (slots[pick] for pick in picks)
    elsewhere = datetime(2027, 7, 1, 12, 15, tzinfo=zone)
    text = change(change(text, cancelled, None), moved, elsewhere)
    assert starts(text, owner) == sorted(each.timestamp() for each in (elsewhere, chosen, *rest))

    def shifted(slot):
        return datetime.combine(slot.date() + days * DAY, later, zone)

    text = change(text, chosen, shifted(chosen), series=True)
    kept = [shifted(each).timestamp() for each in (chosen, *rest)]
    assert starts(text, owner) == sorted([elsewhere.timestamp(), *kept])
    assert starts(change(text, elsewhere, None), owner) == sorted(kept)


@settings(max_examples=30)
@given(ZONES, DAYS, st.integers(1, 3), st.integers(-1, 17))
def test_an_all_day_event_is_on_its_own_days_in_every_zone(zone, day, length, offset):
    lines = f"DTSTART;VALUE=DATE:{day:%Y%m%d}", f"DTEND;VALUE=DATE:{day + length * DAY:%Y%m%d}"
    asked = local(day + offset * DAY, zone)
    found = read(ics(event("Trip", *lines, "RRULE:FREQ=WEEKLY;COUNT=2")), zone, (asked, asked + DAY))
    expected = [day + week * DAY for week in (0, 7) if week <= offset < week + length]
    assert [(each.start, each.all_day) for each in found] == [(local(each, zone), True) for each in expected]


def test_skipped_and_repeated_hours_floating_times_and_windows_zones():
    text = ics(
        event("skipped", "DTSTART;TZID=Europe/Oslo:20270327T023000", "RRULE:FREQ=DAILY;COUNT=2"),
        event("floating", "DTSTART:20270601T090000"),
        event("outlook", "DTSTART;TZID=Eastern Standard Time:20270701T090000"),
        event("second hour", "DTSTART:20271031T013000Z"),
        event("called off", "DTSTART:20271101T013000Z", "STATUS:CANCELLED"),
    )
    assert [f"{each.start:%m-%d %H:%M%z}" for each in read(text)] == [
        "03-27 02:30+0100",
        "03-28 03:30+0200",
        "06-01 09:00+0200",
        "07-01 15:00+0200",
        "10-31 02:30+0100",
    ]


def test_hostile_rules_and_broken_events_hide_no_others(monkeypatch):
    monkeypatch.setattr(reading, "SERIES_TIMEOUT", 0.3)
    text = ics(
        event("flood", "DTSTART:19700101T000000Z", "RRULE:FREQ=SECONDLY"),
        event("never", "DTSTART:20200101T000000Z", "RRULE:FREQ=SECONDLY;BYSETPOS=2"),
        event("stuck", "DTSTART:20200101T000000Z", "RRULE:FREQ=DAILY;INTERVAL=0"),
        event("typo", "DTSTART:20270101T000000Z", "RRULE:FREQ=WEEKLY;UNTL=1"),
        event("no date", "DTSTART:tomorrow"),
        event("no start"),
        event("Good", "DTSTART:20270105T090000Z", "RRULE:FREQ=DAILY;COUNT=1"),
        "BEGIN:VEVENT\r\nSUMMARY:cut off\r\nDTSTART:20270105T090000Z",
    )
    listing = reading.expand(documents(text), *YEAR, OSLO)
    assert [each.title for each in listing.occurrences] == ["Good", "cut off"]
    named = sorted(problem.split("'")[1] for problem in listing.problems)
    assert named == ["flood", "never", "no date", "no start", "stuck", "typo"]


def test_the_child_process_returns_results_and_errors():
    text = ics(event("Good", "DTSTART:20270105T090000Z"))
    assert child.run("reading.expand", documents(text), *YEAR, OSLO).occurrences == read(text)
    with pytest.raises(UserError, match="daily or rarer"):
        child.run("editing.create", "u", Change("create", "x", repeat="FREQ=SECONDLY"), hour(YEAR[0]), "")


def test_of_ten_years_only_the_days_around_the_span_are_parsed(monkeypatch):
    days = (date(2018, 1, 1) + number * DAY for number in range(3650))
    text = ics(
        *(event(f"On {day}", f"DTSTART:{day:%Y%m%d}T090000Z", "DURATION:PT1H") for day in days),
        event("Long", "DTSTART;VALUE=DATE:20200101", "DURATION:P9999D"),
    )
    parsed, real = [], reading._occurrences
    monkeypatch.setattr(reading, "_occurrences", lambda *given: parsed.append(1) or real(*given))
    assert [each.title for each in read(text, span=(YEAR[0], YEAR[0] + DAY))] == ["Long", "On 2027-01-01"]
    found = reading.expand(documents(text), YEAR[0] - 3650 * DAY, YEAR[1], OSLO, "on 2021-05-05").occurrences
    assert [each.title for each in found] == ["On 2021-05-05"]
    assert len(parsed) < 10


def test_a_series_that_cannot_be_shifted_exactly_is_refused():
    text = ics(event("Club", "DTSTART:20270129T180000Z", "RRULE:FREQ=MONTHLY;BYDAY=-1FR"))
    first = read(text)[0]
    with pytest.raises(UserError, match="cannot be moved"):
        editing.edit(text, first, hour(first.start - DAY), Change("move", "Club", series=True), "")
