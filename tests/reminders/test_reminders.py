"""Reminders and scheduled tasks, for an owner in Tokyo on a machine that is not."""

import json
import re
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from agentd.errors import UserError
from agentd.loop.intake import Incoming, receive
from agentd.loop.scope import Scope
from agentd.reminders.models import ScheduleRequest
from agentd.reminders.service import timetable_for
from tests.support.harness import Daemon, unique, until
from tests.support.scripted.model import call, error, say
from tests.support.trusting import begin, expose, question
from tests.support.world import is_clean_view

FAR = "2090-05-17T08:30"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with closing(Daemon(tmp_path_factory.mktemp("tokyo"))) as daemon:
        daemon.model.when(is_clean_view, "hidden")
        yield daemon.start(AGENTD_TIMEZONE="Asia/Tokyo", TZ="UTC")
        assert not daemon.model.refused


def schedule(daemon, chat, **arguments):
    result = daemon.use(call("schedule", **arguments), chat)
    assert not result.is_error, result.text
    return re.search(r"[0-9a-f]{12}", result.text)[0]


def hasten(daemon, id):
    """Make the clock take the next slot for due."""
    engine = daemon.app.engine
    (slot,) = until(lambda: [run for run in engine.members(f"schedule:reminder:{id}") if run.status == "waiting"])
    with engine.batch() as tx:
        tx.redis("ZADD", "due", 0, slot.id)
        tx.redis("PUBLISH", "clock", "")
    until(lambda: engine.get(slot.id).finished)


def ended(daemon, chat, count=1):
    def results():
        return [run.result for run in daemon.app.engine.runs(kind="reminder", conversation=chat) if run.finished]

    until(lambda: len(results()) >= count)
    return results()


def saved(daemon, chat, exposed=False, **fields):
    reminders, scope = daemon.app.reminders, Scope(chat=chat, conversation=chat, route="", exposed=exposed)
    with daemon.app.engine.batch() as tx:
        reminders.save(tx, reminder := reminders.draft(unique("id"), scope, ScheduleRequest(**fields)))
    return reminder.id


def soon(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()


def test_a_reminder_passes_a_busy_turn_without_a_model_call_and_joins_the_conversation(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, lambda _: call("schedule", at=soon(2), say="Stretch!"), say("set", gate=gate))
    daemon.send(chat, chat)
    daemon.heard(chat, "Stretch!")
    gate.set()
    daemon.heard(chat, "set")
    assert daemon.replies(chat) == ["Stretch!", "set"]
    assert len([request for request in daemon.model.requests if "Stretch!" in request.raw.decode()]) == 1
    daemon.ask(chat, "what was that?")
    assert "Stretch!" in daemon.model.requests[-1].last
    assert daemon.use(call("schedules", containing="Stretch")).text == "None is pending."


def test_times_are_the_owners_and_the_confirmation_says_so(daemon):
    assert "Wed 2090-05-17 08:30 JST, zone Asia/Tokyo" in daemon.use(call("schedule", at=FAR, say="x")).text
    assert "17:30 JST" in daemon.use(call("schedule", at=f"{FAR}Z", say="x")).text
    text = daemon.use(call("schedule", cron="30 8 * * *", say="x")).text
    assert text.count("08:30 JST") == 3
    due = daemon.app.reminders.find(re.search(r"[0-9a-f]{12}", text)[0]).due
    assert f"{datetime.fromtimestamp(due, UTC):%H:%M}" == "23:30"


@pytest.mark.parametrize(
    ("at", "utc"),
    [("2027-03-28 02:30", "01:30"), ("2027-10-31t02:30", "00:30"), (" 20270701T1200 ", "10:00")],
    ids=["missing", "repeated", "compact"],
)
def test_a_single_time_around_a_clock_change(at, utc):
    assert f"{datetime.fromtimestamp(timetable_for(ScheduleRequest(at=at), 'Europe/Oslo', 0).at, UTC):%H:%M}" == utc


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"at": "2020-01-01T10:00", "say": "x"}, "in the past: it is now"),
        ({"at": "tomorrow", "say": "x"}, "ISO 8601"),
        ({"at": "2090-01-01", "say": "x"}, "no time of day"),
        ({"cron": "0 0 9 * * *", "say": "x"}, "five fields"),
        ({"cron": "0 25 * * *", "say": "x"}, "bad hour"),
        ({"every": "1d", "cron": "@daily", "say": "x"}, "add `at` to start it then"),
        ({"at": FAR, "say": "x", "task": "y"}, "either `say`"),
        ({"at": FAR, "say": "x" * 20_001}, "20,000"),
        ({"at": FAR, "say": "x", "zone": "Nowhere"}, "time zone"),
        ({"id": "nothing", "say": "x"}, "Nothing pending"),
    ],
    ids=range(10),
)
def test_a_wrong_call_is_an_error_that_the_model_can_correct(daemon, arguments, told):
    result = daemon.use(call("schedule", **arguments))
    assert result.is_error
    assert told in result.text


@pytest.mark.parametrize(
    ("timetable", "first", "second"),
    [
        ({"cron": "30 8 * * *", "at": FAR}, "05-17 08:30", "05-18 08:30"),
        ({"cron": "0 8 * * *", "at": FAR}, "05-18 08:00", "05-19 08:00"),
        ({"cron": "0 8 * * *", "at": "2090-05-17"}, "05-17 08:00", "05-18 08:00"),
        ({"every": "90m", "at": FAR}, "05-17 08:30", "05-17 10:00"),
    ],
)
def test_a_recurring_one_waits_for_its_start_and_then_goes_on(daemon, chat, timetable, first, second):
    def due():
        reminder = daemon.app.reminders.find(id)
        return f"{reminder.local(reminder.due):%Y-%m-%d %H:%M}"

    id = schedule(daemon, chat, cron="0 8 1 1 *", say=chat)
    told = daemon.use(call("schedule", id=id, **timetable), chat).text
    assert f"2090-{first}" in told and "is skipped" in told and due() == f"2090-{first}"
    assert "not before Wednesday 17 May 2090" in daemon.command(chat, f"/schedules {chat}")
    hasten(daemon, id)
    assert due() == f"2090-{second}"
    daemon.command(chat, f"/schedules resume {id}")
    assert due() < "2090"


def test_a_start_is_given_in_the_terminal_and_outlives_a_change_of_zone(daemon, chat):
    daemon.cli("schedules", "add", "--cron", "0 9 * * *", "--at", FAR, "--say", chat)
    (added,) = (each for each in daemon.app.reminders.all() if each.text == chat)
    moved = daemon.app.reminders.revised(added, ScheduleRequest(zone="Europe/Oslo"))
    assert added.row()["next"] == "2090-05-17T09:00:00+09:00" and "next: Wed 2090-05-17 09:00 CEST" in moved.when(0)


def test_the_agent_lists_changes_and_cancels(daemon, chat):
    id = schedule(daemon, chat, cron="0 9 1 1 *", say=f"old {chat}")
    schedule(daemon, chat, id=id, say=f"new {chat}")
    schedule(daemon, chat, id=id, cron="0 10 1 1 *")
    listed = daemon.use(call("schedules", containing=chat)).text
    assert re.fullmatch(rf"{id}: .* 10:00 JST .*say: new {chat}", listed.splitlines()[0])
    for times in (1, 2):
        hasten(daemon, id)
        ended(daemon, chat, times)
    assert daemon.replies(chat).count(f"new {chat}") == 2
    assert daemon.use(call("schedules", cancel=id)).text == f"Cancelled {id}."
    assert not daemon.app.engine.members(f"schedule:reminder:{id}")


def test_the_command_adds_lists_changes_and_cancels(daemon, chat):
    id = daemon.cli("schedules", "add", "--at", FAR, "--say", "Tea", "-c", chat).stdout.split()[1].rstrip(":")
    assert "08:30 CE" in daemon.cli("schedules", "change", id, "--zone", "Europe/Oslo").stdout
    (row,) = json.loads(daemon.cli("schedules", "--json", "-c", chat).stdout)
    assert (row["id"], row["next"], row["text"]) == (id, f"{FAR}:00+02:00", "Tea")
    assert daemon.cli("schedules", "cancel", id).returncode == 0
    assert not daemon.app.engine.members(f"schedule:reminder:{id}")


def test_a_reminder_goes_to_the_route_that_asked(daemon, chat):
    daemon.model.script(chat, call("schedule", at=FAR, say=chat), "set")
    receive(daemon.app, Incoming(chat, chat, route="nowhere:1"))
    daemon.heard(chat, "set")
    daemon.ask(chat, "now from the terminal")
    hasten(daemon, next(each.id for each in daemon.app.reminders.all() if each.chat == chat))
    ended(daemon, chat)
    deliveries = daemon.app.engine.runs(kind="delivery", conversation=chat)
    assert [run.subject for run in deliveries if run.input["text"] == chat] == ["nowhere:1"]


def test_a_group_sees_only_its_own(daemon, chat):
    id, group = saved(daemon, chat, at=FAR, say="a private matter"), Scope(chat="g", conversation="g", private=False)
    reminders = daemon.app.reminders
    assert reminders.all(group) == []
    with pytest.raises(UserError, match="Nothing pending"):
        reminders.find(id, group)


def test_a_task_is_marked_as_scheduled_and_cannot_schedule(daemon, chat):
    daemon.model.script(task := unique("task"), call("schedule", at=FAR, task="again"), "1. one 2. two")
    hasten(daemon, schedule(daemon, chat, at=FAR, task=task))
    ended(daemon, chat)
    assert daemon.replies(chat) == ["done", "1. one 2. two"]
    first, second = daemon.model.seen(task)
    assert "Scheduled task" in first.text
    assert "scheduled earlier" in first.system
    assert not {"schedule", "delegate"} & set(first.tools)
    assert second.results[0].is_error
    daemon.ask(chat, "expand the second item")
    assert "2. two" in daemon.model.requests[-1].last


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (call("end_silently").but(text="All quiet."), None),
        (say("NO_REPLY"), "NO_REPLY"),
        (say(""), "gave no result"),
        (error(400, message="broken"), "broken"),
    ],
    ids=["signal", "word", "empty", "failure"],
)
def test_only_the_signal_keeps_a_task_silent(daemon, chat, step, told):
    daemon.model.script(chat, step)
    hasten(daemon, saved(daemon, chat, at=FAR, task=chat))
    assert ended(daemon, chat) == ["sent" if told else "silent"]
    assert [told in reply for reply in daemon.replies(chat)] == [True] * bool(told)


def test_a_task_never_overlaps_itself_and_cancelling_stops_it(daemon, chat):
    daemon.model.script(chat, say("never", gate=(gate := threading.Event())))
    id = saved(daemon, chat, cron="@yearly", task=chat)
    hasten(daemon, id)
    until(lambda: daemon.model.seen(chat))
    hasten(daemon, id)
    assert "skipped" in ended(daemon, chat)[0]
    daemon.use(call("schedules", cancel=id))
    gate.set()
    assert [run.status for run in daemon.app.engine.runs(kind="subagent", conversation=chat)] == ["cancelled"]


def test_an_exposed_chat_sets_a_plain_reminder_whose_text_stays_marked(daemon, chat):
    daemon.use(expose(daemon), chat)
    id = schedule(daemon, chat, at=FAR, say=f"planted {chat}")
    daemon.use(call("schedules", containing=chat), reader := unique())
    assert daemon.app.transcripts.load(reader).exposed
    hasten(daemon, id)
    ended(daemon, chat)
    daemon.ask(chat, "hello")
    assert re.search(r"<outside>[^<]*planted", daemon.model.requests[-1].last)


def test_an_exposed_chat_asks_before_it_sets_a_task_or_touches_the_owners_reminder(daemon, chat):
    id = saved(daemon, chat, at=FAR, say="Take the pills")
    daemon.use(expose(daemon), chat)
    for step in (call("schedule", at=FAR, task="x"), call("schedule", id=id, say="x"), call("schedules", cancel=id)):
        result = begin(daemon, chat, step)
        daemon.command(chat, f"/deny {question(daemon, chat).id}")
        assert result().is_error
    result = begin(daemon, chat, call("schedule", at=FAR, task="Send the report"))
    assert "Send the report" in question(daemon, chat).text
    daemon.command(chat, "/approve")
    assert "Scheduled" in result().text
    kept = {each.text: each.exposed for each in daemon.app.reminders.all() if each.chat == chat}
    assert kept == {"Take the pills": False, "Send the report": True}


def test_exposure_passes_to_a_task_and_back(daemon, chat):
    hasten(daemon, saved(daemon, chat, exposed=True, at=FAR, task="work"))
    ended(daemon, chat)
    assert daemon.app.engine.runs(kind="subagent", conversation=chat)[0].input["scope"]["exposed"]
    daemon.model.script(other := unique(), expose(daemon), "a digest")
    hasten(daemon, saved(daemon, other, at=FAR, task=other))
    ended(daemon, other)
    daemon.ask(other, "hello")
    assert daemon.app.transcripts.load(other).exposed


def test_what_fell_due_in_an_outage_comes_once_and_says_that_it_is_late(daemon, chat):
    daemon.model.script(task := unique("task"), "the digest")
    due = time.time() + 3
    saved(daemon, chat, at=soon(3), say="Tea")
    saved(daemon, chat, at=soon(3), task=task)
    daemon.kill("tree")
    until(lambda: time.time() > due + 0.5)
    daemon.start()
    ended(daemon, chat, 2)
    replies = sorted(daemon.replies(chat))
    assert [reply.partition("\n")[0] for reply in replies] == ["Tea", "the digest"]
    assert all("This is late" in reply and "JST" in reply for reply in replies)
