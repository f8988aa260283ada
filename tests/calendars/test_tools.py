"""The tools and `ctx.calendar`, against Radicale."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import agentd
from agentd.loop.intake import Incoming, receive
from agentd.loop.scope import Scope
from tests.support.calendars import event
from tests.support.functions import Bench
from tests.support.inline import Inline
from tests.support.scripted.model import call
from tests.support.world import is_clean_view

pytestmark = pytest.mark.usefixtures("no_child")
DENTIST = event("Dentist", "DTSTART:20270105T100000Z", "DTEND:20270105T103000Z")
LIST = call("calendar_list", start="2027-01-04", end="2027-01-08")
MOVE = {"action": "move", "title": "dentist", "on": "2027-01-05", "start": "2027-01-06T15:00"}


@pytest.fixture
def owner(world, server):
    owner = Inline(world())
    server.add_to(owner.app)
    return owner


def change(owner, **arguments):
    return owner.use(call("calendar_change", **arguments))


def listed(owner, **options):
    text = owner.use(call("calendar_list", start="2027-01-04", end="2027-01-08", **options)).text
    return re.findall(r"^\w{3} 2027-01-(.*)", text, re.MULTILINE)


def asked(owner, chat, *steps):
    """The question that these calls lead to."""
    owner.model.script(chat, *steps, lambda request: request.results[-1].text)
    owner.command(chat, chat)
    owner.settle()
    (question,) = owner.app.policy.approvals.pending(chat)
    return question, owner.replies(chat)[-1]


def test_the_tools_are_offered_only_with_an_account_and_never_in_a_group(world, server, chat):
    owner = Inline(world())

    def offered(private=True):
        scope = Scope(chat=chat, conversation=chat, private=private)
        return [spec.name for spec in owner.app.features.tools.specs(scope) if "cal" in spec.name[:3]]

    assert offered() == []
    server.add_to(owner.app, read_only=True)
    assert offered() == ["calendar_list"]
    server.add_to(owner.app)
    assert offered() == ["calendar_list", "calendar_change"]
    assert offered(private=False) == []


def test_listing_searching_and_free_time(owner, server):
    server.put("a", DENTIST)
    server.put("b", event("Birthday", "DTSTART;VALUE=DATE:19900106", "RRULE:FREQ=YEARLY", "DESCRIPTION:Buy\\ncake"))
    assert listed(owner) == ["05 10:00 to 10:30: Dentist", "06 all day: Birthday | repeats | Buy cake"]
    assert len(listed(owner, query="CAKE")) == 1
    gaps = ["04 08:00 to 22:00", "05 08:00 to 10:00", "05 10:30 to 22:00", "06 08:00 to 22:00", "07 08:00 to 22:00"]
    assert listed(owner, free=60) == [f"{gap}: free" for gap in gaps]
    assert listed(owner, free=24 * 60) == ["04 00:00 to Tue 01-05 10:00: free", "05 10:30 to Fri 01-08 00:00: free"]
    night = call("calendar_list", start="2027-01-04T21:00", end="2027-01-05T02:00", free=60)
    assert "21:00 to Tue 01-05 02:00: free" in owner.use(night).text


def test_a_series_is_created_moved_and_cancelled_with_no_question(owner, server):
    title = "Run; far, fast\nATTENDEE:mailto:x@example.com"
    change(owner, action="create", title=title, start="2027-01-04T07:00", repeat="FREQ=DAILY;UNTIL=20270107")
    assert "\nATTENDEE" not in server.text
    change(owner, action="cancel", title="run", on="2027-01-05")
    change(owner, action="move", title="run", on="2027-01-06", start="2027-01-06T18:00")
    change(owner, action="move", title="run", on="2027-01-04", start="2027-01-04T06:00", series=True)
    assert [line[:8] for line in listed(owner)] == ["04 06:00", "06 18:00", "07 06:00"]
    change(owner, action="cancel", title="run", on="2027-01-07", series=True)
    assert "VEVENT" not in server.text


def test_an_unclear_or_wrong_change_changes_nothing(owner, server):
    server.put("a", DENTIST)
    server.put("b", event("Dentist", "DTSTART:20270105T160000Z", uid="other"))
    before = server.text
    for arguments, why in [
        (MOVE, "Several events fit"),
        (MOVE | {"title": "doctor"}, "No such event"),
        (MOVE | {"on": "Tuesday"}, "is not a time"),
        (MOVE | {"on": "2027-01-05T10:00", "end": "2027-01-06T14:00"}, "before `start`"),
        (MOVE | {"action": "create", "invite": ["bo@example.com"]}, "sends no invitations"),
    ]:
        assert why in change(owner, **arguments).text
    assert server.text == before


def test_a_change_keeps_unknown_fields_and_never_overwrites_another(owner, server):
    kept = ["X-APPLE-TRAVEL;X-MODE=bike:PT15M", "BEGIN:VALARM", "ACTION:DISPLAY", "TRIGGER:-PT10M", "END:VALARM"]
    server.put("a", event("Dentist", "DTSTART:20270105T100000Z", "DURATION:PT30M", *kept))
    change(owner, **MOVE)
    assert listed(owner) == ["06 15:00 to 15:30: Dentist"]
    assert set(kept) <= set(server.text.splitlines())

    def get_in_first(environ):
        if environ["REQUEST_METHOD"] == "DELETE":
            server.put("a", DENTIST)

    server.before = get_in_first
    assert "changed elsewhere" in change(owner, action="cancel", title="dentist", on="2027-01-06").text
    assert listed(owner) == ["05 10:00 to 10:30: Dentist"]


def test_changes_are_undone_in_turn_but_not_over_a_later_one(owner, server, chat):
    server.put("a", DENTIST)
    lunch = {"action": "create", "title": "Lunch", "start": "2027-01-07T12:00"}
    states = []
    for arguments in (lunch, MOVE, {"action": "cancel", "title": "dentist", "on": "2027-01-06"}):
        states.append(listed(owner))
        owner.model.when(is_clean_view, call("calendar_change", **arguments))
        assert not owner.use(call("calendar_change", **arguments), chat).is_error
    for state in reversed(states):
        assert listed(owner) != state
        owner.command(chat, "/undo")
        owner.settle()
        assert listed(owner) == state
    owner.use(call("calendar_change", **MOVE), f"{chat}-2")
    server.put("a", event("Dentist, with X-ray", "DTSTART:20270106T150000Z", uid="Dentist"))
    owner.command(f"{chat}-2", "/undo")
    owner.heard(f"{chat}-2", "changed since")
    assert "X-ray" in server.text


def test_an_invitation_is_shown_whole_and_waits_for_a_yes(owner, server, chat):
    server.schedules = True
    server.add_to(owner.app)
    lunch = {"title": "Lunch", "start": "2027-01-05T12:00", "location": "Café", "notes": "Bring the plans"}
    question, shown = asked(owner, chat, call("calendar_change", action="create", invite=["bo@example.com"], **lunch))
    assert all(part in shown for part in ("bo@example.com", "Lunch", "2027-01-05 12:00", "Café", "Bring the plans"))
    assert "Lunch" not in server.text
    owner.command(chat, f"/approve {question.id}")
    owner.heard(chat, "Created")
    assert "ORGANIZER:mailto:ada@example.com" in server.text


def test_a_yes_does_not_cover_attendees_who_were_added_later(owner, server, chat):
    server.put("a", event("Dentist", "DTSTART:20270105T100000Z", "ATTENDEE:mailto:bo@example.com"))
    question, _ = asked(owner, chat, call("calendar_change", **MOVE))
    server.put("a", event("Dentist", "DTSTART:20270105T100000Z", "ATTENDEE:mailto:cy@example.com"))
    owner.command(chat, f"/approve {question.id}")
    owner.heard(chat, "changed elsewhere")
    assert "20270105T100000Z" in server.text


def test_after_reading_events_the_clean_views_change_runs_and_any_other_asks(owner, server, chat):
    server.put("a", DENTIST)
    owner.model.when(is_clean_view, call("calendar_change", **MOVE))
    steered = call("calendar_change", **MOVE | {"start": "2027-01-07T03:00"})
    _, shown = asked(
        owner, chat, LIST, steered, call("calendar_change", action="cancel", title="dentist", on="2027-01-06")
    )
    assert 'Cancel "Dentist"' in shown
    assert listed(owner) == ["06 15:00 to 15:30: Dentist"]


def test_a_clean_view_that_guesses_a_wrong_title_does_not_replace_the_right_one(owner, server, chat):
    server.put("a", DENTIST)
    owner.model.when(is_clean_view, call("calendar_change", **MOVE | {"title": "appointment"}))
    question, shown = asked(owner, chat, LIST, call("calendar_change", **MOVE))
    assert 'Move "Dentist"' in shown and "20270105T100000Z" in server.text
    owner.command(chat, f"/approve {question.id}")
    owner.heard(chat, "/undo")
    assert listed(owner) == ["06 15:00 to 15:30: Dentist"]


def test_the_details_of_an_event_an_occurrence_or_a_series_are_edited(owner, server):
    server.put("a", DENTIST)
    server.put("b", event("Run", "DTSTART:20270106T070000Z", "DURATION:PT1H", "RRULE:FREQ=DAILY"))
    change(owner, action="edit", title="dentist", on="2027-01-05", rename="X-ray", notes="Bring the card")
    change(owner, action="edit", title="run", on="2027-01-07", location="Park")
    change(owner, action="edit", title="run", series=True, on="2027-01-06", rename="Jog")
    assert listed(owner) == [
        "05 10:00 to 10:30: X-ray | Bring the card",
        "06 07:00 to 08:00: Jog | repeats",
        "07 07:00 to 08:00: Jog | at Park | repeats",
    ]
    assert '"-" empties' in change(owner, action="edit", title="x-ray", on="2027-01-05", notes="").text
    assert "new notes: none" in change(owner, action="edit", title="x-ray", on="2027-01-05", notes="-").text
    change(owner, action="edit", title="jog", on="2027-01-07", location="-")
    assert "DESCRIPTION" not in server.text and "LOCATION" not in server.text


def test_series_that_radicale_does_not_find_in_a_span_are_listed(owner, server):
    weekly, rule = ["DTSTART:20261219T100000Z", "DURATION:PT1H"], "RRULE:FREQ=WEEKLY"
    later = ["RECURRENCE-ID;RANGE=THISANDFUTURE:20261226T100000Z", "DTSTART:20261230T100000Z", "DURATION:PT1H"]
    server.put("a", event("Choir", *weekly, f"{rule};COUNT=3"), event("Choir", *later))
    moved = ["RECURRENCE-ID:20270202T100000Z", "DTSTART:20270203T100000Z", rule]  # it should have no rule
    server.put("b", event("Yoga", "DTSTART:20270105T100000Z", "DURATION:PT1H", rule), event("Yoga", *moved))
    assert listed(owner) == ["05 10:00 to 11:00: Yoga | repeats", "06 10:00 to 11:00: Choir | repeats"]


def test_a_calendar_that_is_too_large_to_fetch_whole_is_listed(owner, server, monkeypatch):
    monkeypatch.setattr("agentd.calendars.client.MAX_BYTES", 10_000)
    server.put("a", DENTIST)
    server.put("b", event("Old", "DTSTART:20200105T100000Z", f"DESCRIPTION:{'x' * 10_000}"))
    assert listed(owner) == ["05 10:00 to 10:30: Dentist"]


def test_a_calendar_with_more_events_than_radicale_sends_at_once_is_listed(owner, server):
    server.application.configuration.update({"reporting": {"max_expand_occurrence": "3"}}, "test", privileged=True)
    server.put("a", DENTIST)
    for day in range(1, 5):
        server.put(f"old{day}", event(f"Old {day}", f"DTSTART:2020010{day}T100000Z"))
    assert listed(owner) == ["05 10:00 to 10:30: Dentist"]


def test_changing_who_is_invited_asks_and_is_the_organisers_right(owner, server, chat):
    server.schedules = True
    server.add_to(owner.app)
    people = ["ATTENDEE:mailto:Bo@example.com", "ATTENDEE;PARTSTAT=ACCEPTED:mailto:di@example.com"]
    edit = {"action": "edit", "on": "2027-01-05", "invite": ["cy@example.com"], "uninvite": ["bo@example.com"]}
    for organiser, outcome in [("eve", "only they"), ("ada", "Edited")]:
        lines = ["DTSTART:20270105T100000Z", f"ORGANIZER:mailto:{organiser}@example.com", *people]
        server.put("a", event("Lunch", *lines))
        question, shown = asked(owner, f"{chat}-{organiser}", call("calendar_change", title="lunch", **edit))
        assert "invite: cy@example.com; no longer invite: bo@example.com" in shown and "cy@" not in server.text
        owner.command(f"{chat}-{organiser}", f"/approve {question.id}")
        owner.heard(f"{chat}-{organiser}", outcome)
    assert "mailto:cy@" in server.text and people[1] in server.text and "Bo@" not in server.text


def test_the_skills_recipe_tells_of_a_meeting_once_with_no_model_and_no_question(owner, server, chat):
    skill = (Path(agentd.__file__).parent / "skills/bundled/functions/SKILL.md").read_text()
    (recipe,) = [code for code in re.findall(r"```python\n(.*?)```", skill, re.DOTALL) if "ctx.calendar" in code]
    for title, minutes in [("Begun", -5), ("Stand-up", 15), ("Later", 40)]:
        start = datetime.now(UTC) + timedelta(minutes=minutes)
        server.put(title, event(title, f"DTSTART:{start:%Y%m%dT%H%M%SZ}", "DURATION:PT30M"))
    owner.model.when(is_clean_view, "I need the hidden text.")
    owner.model.script(chat, LIST, call("write", path="functions/before_meetings.py", content=recipe), "Done.")
    assert owner.ask(chat, chat) == "Done."
    bench, calls = Bench(owner), len(owner.model.requests)
    for _ in range(2):
        bench.result("before_meetings")
    assert [text[10:] for text in owner.replies(chat) if text.startswith("At ")] == ["Stand-up"]
    assert (len(owner.model.requests), owner.app.policy.approvals.pending(chat)) == (calls, [])

    receive(owner.app, Incoming("group", "/status", private=False))
    assert "cannot read calendars" in owner.use(call("run_function", name="before_meetings"), "group").text
    owner.app.engine.query("HSET", "function:before_meetings", "chat", "group")
    assert "cannot read calendars" in str(bench.run("before_meetings").error)


def test_go_on_continues_the_request_in_the_clean_view_and_in_a_question(owner, server, chat):
    server.put("a", DENTIST)
    request, move = "Move the dentist to Wednesday at three", call("calendar_change", **MOVE)
    # As the clean view is told, it makes no call for an earlier message.
    owner.model.when(is_clean_view, lambda seen: move if f"its calls: {request}" in seen.last else "hidden")
    owner.model.script(
        "done, go on", LIST, move, call("calendar_change", action="cancel", title="dentist", on="2027-01-06")
    )
    for text in (request, "continue", "done, go on"):
        owner.command(chat, text)
        owner.settle()
    assert listed(owner) == ["06 15:00 to 15:30: Dentist"]
    shown = owner.replies(chat)[-1]
    assert 'Cancel "Dentist"' in shown and request in shown and "go on" not in shown
