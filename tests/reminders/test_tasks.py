"""Intervals, and what a task knows of its earlier runs."""

from datetime import UTC, datetime

import pytest

from agentd.errors import UserError
from agentd.reminders.models import ScheduleRequest
from tests.memory.test_memory import use
from tests.reminders.test_reach import after_a_letter, questions, run_now, saved, site  # noqa: F401
from tests.reminders.test_reminders import FAR
from tests.support.scripted.model import call, error, in_turn


def test_an_interval_repeats(world):
    saved(world := world(), every="1h30m", say="Stretch")
    for _ in range(2):
        run_now(world)
    assert sum("Stretch" in text for text in world.said()) == 2
    assert world.app.reminders.get("abc").row()["every"] == "90 minutes"
    for every in ("30", "often"):
        with pytest.raises(UserError, match="30m"):
            saved(world, every=every, say="Stretch")


@pytest.mark.parametrize(("when", "asks"), [({"every": "5m"}, 1), ({"cron": "0,1 9 * * *"}, 1), ({"every": "1h"}, 0)])
def test_an_untrusted_reminder_asks_if_it_is_frequent(world, when, asks):
    after_a_letter(world := world(), call("schedule", say="Buy now", **when))
    assert (len(questions(world)), len(world.app.reminders.all())) == (asks, 1 - asks)


def test_a_task_sees_its_last_report_and_failures_are_told_once(world):
    saved(world := world(), every="1h", task="Only what is new")
    failure = error(400, message="broken")
    steps = in_turn("Two apples", call("end_silently"), failure, failure, "A pear", failure)
    world.model.when(lambda request: "Scheduled task" in request.text, steps)
    for _ in range(6):
        run_now(world)
    seen = [request for request in world.model.requests if "Scheduled task" in request.text]
    assert ["Two apples" in request.text for request in seen] == [False, True, True, True, True, False]
    assert ["gave no result" in text for text in world.said()] == [False, True, False, True]


def test_an_untrusted_report_is_read_on_demand(world, site):  # noqa: F811
    saved(world := world(allow_private=[site.host]), every="1h", task=f"Read http://{site.host}/x")
    steps = call("web_fetch", url=f"http://{site.host}/x"), "Two apples", "A pear", call("last_report"), "Nothing new"
    world.model.when(lambda request: "Scheduled task" in request.text, in_turn(*steps))
    for _ in range(3):
        run_now(world)
    *_, second, third, after = world.model.requests
    assert "Two apples" not in second.text + third.text
    assert "Two apples" in after.last and after.last.startswith("<outside")


def reports_after(world, *reports):
    """What `last_report` gives a task that has made these reports."""
    saved(world, cron="@monthly", task="Only what is new")
    world.model.when(lambda request: "Scheduled task" in request.text, in_turn(*reports, call("last_report"), "Done"))
    for _ in range(len(reports) + 1):
        world.app.engine.sweep(0, 0)  # a month is longer than runs stay on record
        run_now(world)
    return world.model.requests[-1].results[-1].text


def test_a_task_knows_what_it_reported_before_its_last_report(world):
    told = reports_after(world := world(), "Two apples", call("end_silently"), "A pear", "A plum")
    assert told.index("A plum") < told.index("A pear") < told.index("Two apples") and "left out" not in told
    world.send("/schedules cancel abc")
    assert not world.app.engine.query("KEYS", "task-*")


def test_the_oldest_reports_make_room_and_the_task_is_told_so(world):
    told = reports_after(world(), "Apples " * 1000, "Pears " * 1000, "Plums " * 1000)
    assert "Plums" in told and "Pears" in told and "Apples" not in told and "left out" in told


def test_a_single_task_that_lacked_a_permission_runs_again_from_its_button(world, site):  # noqa: F811
    saved(world := world(allow_private=[site.host]), exposed=True, at=FAR, task="Summarise the news")
    world.model.script("Scheduled task", call("web_fetch", url=f"http://{site.host}/x"), "What I could")
    run_now(world)
    for message in questions(world):
        world.send(message["buttons"][0]["command"])
        world.rig.settle()
    assert site.paths == ["/x"]
    assert not world.app.reminders.all() and not world.app.policy.grants.all()


@pytest.mark.parametrize("what", [{"say": "Stretch"}, {"task": "Read https://a.example/x"}])
def test_a_recurring_one_ends_after_its_last_day(world, what):
    world = world()
    last = datetime.now(UTC).year + 2
    world.model.when(lambda request: "Scheduled task" in request.text, "Stretch")
    world.model.script(
        "Twice", call("schedule", cron="0 9 1 6 *", at=f"{last - 1}-01-01", until=f"{last}-06-01", **what), "Set"
    )
    world.ask("Twice")
    assert f"1 June {last} at 23:59" in world.send("/schedules")
    for left in (1, 0):
        run_now(world)
        assert len(world.app.reminders.all()) == left
    assert world.said().count("Stretch") == 2
    assert not world.app.policy.grants.all() and not world.app.engine.query("KEYS", "task-*")


def test_an_end_is_checked_kept_and_removed(world):
    saved(world := world(), every="1h", until="2099-01-01", say="Stretch")
    reminders = world.app.reminders

    def end_after(**change):
        return reminders.revised(reminders.get("abc"), ScheduleRequest(**change)).row()["until"]

    assert end_after(every="2h").startswith("2099-01-01T23:59")
    assert end_after(until="never") is end_after(at="2098-01-01T09:00") is None
    with pytest.raises(UserError, match="before its next time"):
        end_after(every="1h", at="2099-02-01T09:00")


def test_one_that_is_resumed_after_its_end_says_nothing(world):
    saved(world := world(), every="1h", say="Stretch")
    reminders = world.app.reminders
    with world.app.engine.batch() as tx:
        reminders.pause(tx, reminders.get("abc").model_copy(update={"until": 1.0}))
    world.send("/schedules resume abc")
    run_now(world)
    assert "Stretch" not in world.said() and not reminders.all()


@pytest.mark.parametrize("last", ["It has arrived.", call("end_silently")])
def test_a_task_ends_its_own_schedule_and_the_owner_hears_of_it(world, site, last):  # noqa: F811
    saved(world := world(allow_private=[site.host]), every="1d", task=f"Track the parcel at http://{site.host}/x")
    steps = "On its way.", call("web_fetch", url=f"http://{site.host}/x"), call("end_schedule"), last
    world.model.when(lambda request: "Scheduled task" in request.text, in_turn(*steps))
    for left in (1, 0):
        run_now(world)
        assert len(world.app.reminders.all()) == left
    _, notice, *report = world.said()
    assert "Track the parcel" in notice and "ended its own schedule" in notice
    assert report == ([last] if isinstance(last, str) else [])
    assert not world.app.policy.grants.all() and not world.app.engine.query("KEYS", "task-*")


def test_the_model_pauses_and_resumes_a_schedule(world):
    saved(world := world(), every="1h", say="Stretch")
    assert "only one" in use(world, call("schedules", pause="stretch", cancel="stretch"))
    for action, running in (("pause", 0), ("resume", 1)):
        use(world, call("schedules", **{action: "stretch"}))
        assert (world.app.reminders.schedules.count(), len(world.app.reminders.all())) == (running, 1)


@pytest.mark.parametrize(("action", "exposed"), [("pause", False), ("resume", True)])
def test_an_untrusted_call_asks_before_it_pauses_or_resumes(world, action, exposed):
    saved(world := world(), exposed=exposed, every="1h", say="Stretch")
    if action == "resume":
        world.send("/schedules pause abc")
    after_a_letter(world, call("schedules", **{action: "abc"}))
    assert f"{action} this" in questions(world)[-1]["text"]
    assert world.app.reminders.get("abc").paused == (action == "resume")


def test_the_model_is_told_which_schedule_the_owner_cancelled(world):
    saved(world := world(), every="1h", say="Stretch")
    world.send("/schedules cancel abc")
    world.ask("What was that?")
    assert "`Stretch`, every hour" in world.last.text
