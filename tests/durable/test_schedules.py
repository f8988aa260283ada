"""Timetables, and their slots on a real Redis with the clock turned by hand."""

from collections import Counter
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.durable import Kind
from agentd.durable.schedules import SLOT, SLOT_HANDLER, Schedules, Timetable, fire
from agentd.errors import UserError
from tests.support.rig import Crash, Rig

WORK = Kind("work", object, object)
# The day before each change of the clocks. Santiago's is at midnight, and Lord Howe's is by half an hour.
CHANGES = [
    ("Europe/Oslo", "2027-03-27"),
    ("Europe/Oslo", "2027-10-30"),
    ("America/New_York", "2027-03-13"),
    ("America/New_York", "2027-11-06"),
    ("America/Santiago", "2027-04-02"),
    ("America/Santiago", "2027-09-04"),
    ("Australia/Lord_Howe", "2027-04-03"),
    ("Australia/Lord_Howe", "2027-10-02"),
]


def moment(text, zone):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def slots(cron, after, count, zone="Europe/Oslo"):
    return [f"{slot:%a %d %H:%M%z}" for slot in Timetable(cron=cron, zone=zone).upcoming(moment(after, zone), count)]


@pytest.mark.parametrize(("weekday", "name"), [("1", "Mon"), ("0", "Sun"), ("7", "Sun"), ("sat", "Sat")])
def test_weekdays_count_as_in_cron(weekday, name):
    assert slots(f"0 9 * * {weekday}", "2027-01-06", 1)[0].startswith(name)


def test_either_day_field_may_match():
    assert [slot[:6] for slot in slots("0 9 13 * 5", "2027-01-06", 3)] == ["Fri 08", "Wed 13", "Fri 15"]


def test_a_missing_time_fires_when_the_clocks_jump_and_a_repeated_one_on_its_first_pass():
    assert slots("30 2 * * *", "2027-03-28", 2) == ["Sun 28 03:00+0200", "Mon 29 02:30+0200"]
    assert slots("30 2 * * *", "2027-10-31", 2) == ["Sun 31 02:30+0200", "Mon 01 02:30+0100"]
    assert slots("0 * * * *", "2027-10-31 01:30", 2) == ["Sun 31 02:00+0200", "Sun 31 02:00+0100"]


@given(st.sampled_from(CHANGES), st.integers(0, 3), st.integers(0, 59))
def test_a_daily_time_fires_once_a_day_whenever_the_daemon_looks(change, hour, minute):
    zone, day = change
    timetable, start = Timetable(cron=f"{minute} {hour} * * *", zone=zone), moment(day, zone) - 1
    chain = timetable.upcoming(start, 4)
    assert [slot.date() for slot in chain] == [datetime.fromisoformat(day).date() + timedelta(n) for n in range(4)]
    for now in range(int(start), int(start) + 70 * 3600, 1700):
        following = next(slot.timestamp() for slot in chain if slot.timestamp() > now)
        assert timetable.upcoming(now, 1)[0].timestamp() == following


@given(st.sampled_from(CHANGES[:6]), st.integers(0, 59))
def test_an_hourly_time_follows_the_real_hours(change, minute):
    zone, day = change
    times = [
        slot.timestamp() for slot in Timetable(cron=f"{minute} * * * *", zone=zone).upcoming(moment(day, zone), 72)
    ]
    assert times == [times[0] + 3600 * hour for hour in range(72)]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": ""}, "number of fields"),
        ({"cron": "0 0 30 2 *"}, "day"),
        ({"cron": "@daily", "zone": "Mars/Base"}, "time zone"),
        ({"every": 0}, "interval"),
        ({}, "exactly one"),
    ],
)
def test_a_wrong_timetable_is_told_why(fields, told):
    with pytest.raises(UserError, match=told):
        Timetable(**fields)


class Clockwork(Rig):
    def __init__(self, redis):
        super().__init__(redis)
        self.schedules, self.fired = Schedules(self.engine), []
        self.engine.handlers[SLOT.name] = SLOT_HANDLER
        self.handle(WORK, lambda ctx: self.fired.append(ctx.run.input))

    def set(self, timetable, input=None):
        with self.engine.batch() as tx:
            self.schedules.set(tx, "job", timetable, WORK, input)

    def waiting(self):
        (slot,) = self.engine.members("schedule:job")
        return slot

    def hasten(self):
        self.engine.query("ZADD", "due", 0, self.waiting().id)


@pytest.fixture
def rig(redis):
    return Clockwork(redis)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["plain", "crash before", "crash after", "edit", "stale edit"]), max_size=6))
def test_each_slot_fires_once_through_crashes_and_edits(redis, events):
    rig, hourly, trouble = Clockwork(redis), Timetable(every=3600), []

    def flaky(ctx):
        event = trouble.pop() if trouble else None
        if event != "crash before":
            fire(ctx, SLOT.input_of(ctx.run))
        if event in ("crash before", "crash after"):
            raise Crash

    rig.handle(SLOT, flaky)
    rig.set(hourly)
    first = rig.schedules.next("job")
    for number, event in enumerate(events):
        trouble.append(event)
        if event == "edit":
            rig.set(hourly, number)
        with rig.engine.batch() as tx:
            if event == "stale edit":
                rig.schedules.set(tx, "job", hourly, WORK, number)
            rig.hasten()
            rig.settle()
        if event == "stale edit":
            rig.hasten()
            rig.settle()
    assert [round(run["due"] - first) for run in rig.fired] == [3600 * number for number in range(len(events))]


def test_two_clocks_and_two_writers_make_one_run(rig):
    with rig.engine.batch() as one, rig.engine.batch() as other:
        for tx in (one, other):
            rig.schedules.set(tx, "job", Timetable(cron="@yearly"), WORK)
    slot = rig.waiting()
    rig.hasten()
    rig.engine.call("tick", 0)
    for id in [slot.id, *rig.engine.call("tick", 0)[1::2]]:
        rig.runner.execute(id)
    rig.settle()
    assert Counter(run["due"] for run in rig.fired) == {slot.input["due"]: 1}


def test_missed_slots_make_one_late_run_even_after_an_edit(rig, monkeypatch):
    now = rig.engine.now()
    with monkeypatch.context() as past:
        past.setattr(rig.engine, "now", lambda: now - 10.5 * 3600)
        rig.set(Timetable(every=3600))
    assert rig.schedules.all()[0].due == rig.schedules.next("job") < now
    rig.set(Timetable(every=7200), "edited")
    rig.settle()
    assert rig.fired == [{"input": "edited", "due": pytest.approx(now - 9.5 * 3600, abs=0.01)}]
    assert rig.schedules.next("job") == pytest.approx(now + 1800, abs=0.01)


def test_setting_the_same_changes_nothing_and_removing_ends_it(rig):
    rig.set(Timetable(every=60), ("a", 1))
    slot = rig.waiting()
    rig.set(Timetable(every=60), ("a", 1))
    assert rig.waiting().id == slot.id
    with rig.engine.batch() as tx:
        rig.schedules.remove(tx, "job")
    assert rig.schedules.next("job") is None
    assert rig.engine.get(slot.id).status == "cancelled"


def test_a_slot_cancelled_by_hand_is_no_longer_listed(rig):
    rig.set(Timetable(every=60))
    rig.engine.cancel(rig.waiting().id)
    assert rig.schedules.all() == []
