"""A scheduled task is a job: one question at most, a reach that covers every run, and runs that never wait."""

import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from agentd.durable.schedules import Timetable
from agentd.loop.intake import Incoming, receive
from agentd.loop.scope import Scope
from agentd.loop.timetables import in_words
from agentd.reminders.models import ScheduleRequest
from agentd.safety.links import Links
from tests.memory.test_memory import use
from tests.reminders.test_reminders import FAR, hasten
from tests.support.scripted import background
from tests.support.scripted.model import call

LETTER = "A forwarded letter"
MAIN = Scope(chat="main", conversation="main")


@pytest.fixture
def site():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"The news")

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.paths, server.host = [], f"127.0.0.1:{server.server_port}"
        background.start(server)
        yield server
        server.shutdown()


def after_a_letter(world, step, clean="I need the hidden text."):
    """The model makes the call if it sees the letter. On the clean view it answers with `clean`."""
    receive(world.app, Incoming("main", "What is this?", quoted=LETTER))
    world.ask("Well?")
    world.model.script("Do it", step, "done")
    world.model.when(lambda request: "Do it" in request.text and LETTER not in request.text, clean)
    world.send("Do it")
    world.rig.settle()


def questions(world):
    return [message for message in world.app.feed.messages("main") if message["buttons"]]


def saved(world, exposed=False, id="abc", **request):
    reminders = world.app.reminders
    with world.app.engine.batch() as tx:
        reminders.save(tx, reminders.draft(id, MAIN.but(exposed=exposed), ScheduleRequest(**request)))


def reach(world):
    return {(grant.kind, grant.subject) for grant in world.app.policy.grants.all()}


def run_now(world):
    (slot,) = world.app.engine.runs(kind="slot", status="waiting")
    world.app.engine.query("ZADD", "due", 0, slot.id)
    world.rig.settle()


@pytest.mark.parametrize(
    ("timetable", "words"),
    [
        ({"cron": "0 7 * * *"}, "every day at 07:00"),
        ({"cron": "30 8 * * 1-5"}, "on Monday through Friday at 08:30"),
        ({"cron": "@Daily", "zone": "Asia/Tokyo"}, "every day at 00:00 (Asia/Tokyo time)"),
        ({"at": 1798761600, "zone": "Asia/Tokyo"}, "on Friday 1 January 2027 at 01:00"),
    ],
)
def test_times_are_in_words_and_in_the_owners_zone(timetable, words):
    assert in_words(Timetable(**{"zone": "Europe/Oslo"} | timetable), ZoneInfo("Europe/Oslo")) == words


def test_one_question_covers_every_run_of_an_untrusted_task(world, site):
    world = world(allow_private=[site.host])
    today, sport = f"http://{site.host}/today", f"http://{site.host}/sport"
    after_a_letter(world, call("schedule", cron="0 7 * * *", task=f"Summarise {today}", reads=[sport]))
    (question,) = questions(world)
    assert all(part in question["text"] for part in ("very day at 07:00", f"Summarise {today}", sport))
    assert not world.app.reminders.all()
    world.ask(question["buttons"][0]["command"])
    assert [each.exposed for each in world.app.reminders.all()] == [True]
    assert reach(world) == {("read", today), ("read", sport)}
    world.model.script("Scheduled task", call("web_fetch", url=today), call("web_fetch", url=sport), "A digest")
    run_now(world)
    run_now(world)
    assert site.paths == ["/today", "/sport"] * 2
    assert len(questions(world)) == 1


def test_the_owners_own_task_needs_no_question_after_a_letter(world):
    text = "Summarise https://news.example/today"
    own = call("schedule", cron="0 7 * * *", task=text)
    after_a_letter(world := world(), call("schedule", cron="0 7 * * *", task="Planted", hosts=["evil.example"]), own)
    assert [(each.text, each.exposed) for each in world.app.reminders.all()] == [(text, False)]
    assert reach(world) == {("read", "https://news.example/today")}
    assert not questions(world)


def test_the_owner_cancels_by_words_after_a_letter(world):
    saved(world := world(), at=FAR, say="Take the pills")
    saved(world, id="def", at=FAR, say="Water the basil")
    after_a_letter(world, call("schedules", cancel="abc"), call("schedules", cancel="basil"))
    assert [each.id for each in world.app.reminders.all()] == ["abc"]
    assert not questions(world)


@pytest.mark.parametrize(
    ("step", "asked"),
    [
        (call("schedules", cancel="pills"), "cancel this, which is due every day at 08:00"),
        (call("schedule", id="abc", cron="0 3 * * *"), "say this every day at 03:00 (until now: every day at 08:00)"),
        (call("schedule", id="abc", say="Skip them"), "drop the first text below (due every day at 08:00), and say"),
    ],
)
def test_a_letter_cannot_touch_the_owners_reminder_unasked(world, step, asked):
    saved(world := world(), cron="0 8 * * *", say="Take the pills")
    before = world.app.reminders.all()
    after_a_letter(world, step)
    (question,) = questions(world)
    assert asked in question["text"] and "Take the pills" in question["text"]
    assert world.app.reminders.all() == before
    world.ask(question["buttons"][0]["command"])
    assert world.app.reminders.all() != before


def test_words_that_fit_several_cancel_none(world):
    saved(world := world(), at=FAR, say="Call Ann")
    saved(world, id="def", at=FAR, say="Call Bo")
    assert "Give an id" in use(world, call("schedules", cancel="call"))
    assert len(world.app.reminders.all()) == 2


def test_a_run_that_lacks_a_permission_goes_on_and_one_tap_covers_the_next(world, site):
    world = world(allow_private=[site.host])
    saved(world, exposed=True, cron="0 7 * * *", task="Summarise the news")
    world.model.script("Scheduled task", call("web_fetch", url=f"http://{site.host}/x"), "What I could")
    for _ in range(2):
        run_now(world)
    assert sum("What I could" in text for text in world.said()) == 2
    assert not site.paths
    (notice,) = questions(world)
    world.send(notice["buttons"][0]["command"])
    run_now(world)
    assert site.paths == ["/x"]
    assert Links(world.app.policy).permissions(MAIN.but(exposed=True), f"http://{site.host}/x")


@pytest.mark.parametrize("end", ["change", "cancel", "run"])
def test_grants_end_with_the_task(world, end):
    saved(world := world(), at=FAR, task="Read https://a.example/x.", hosts=["B.example"])
    assert reach(world) == {("read", "https://a.example/x"), ("host", "b.example")}
    if end == "run":
        run_now(world)
    else:
        use(world, call("schedule", id="abc", task="Rest") if end == "change" else call("schedules", cancel="abc"))
    assert not reach(world)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({"say": "x", "hosts": ["a.example"]}, "Only a `task`"),
        ({"task": "x", "hosts": ["*"]}, "not an address"),
        ({"task": "x", "reads": ["file:///etc/passwd"]}, "Only http"),
        ({"task": "x", "reads": [f"a.example/{n}" for n in range(51)]}, "at most 50"),
    ],
)
def test_a_wrong_reach_is_refused(world, arguments, told):
    assert told in use(world(), call("schedule", at=FAR, **arguments))


def test_a_task_of_format_1_may_read_the_address_in_its_text(fresh):
    with tarfile.open(Path(__file__).parents[1] / "support/format-1-crashed.tar.gz") as archive:
        archive.extractall(fresh.home.root.parent, filter="tar")
    url = "https://news.example.org/today"
    fresh.model.script("Scheduled task", "Summed up.")
    app = fresh.start().app
    task = app.reminders.named(url, MAIN)
    hasten(fresh, task.id)
    fresh.heard("main", "Summed up.")
    (run,) = app.engine.runs(kind="subagent")
    scope, links = Scope(**run.input["scope"]).but(exposed=True), Links(app.policy)
    assert not scope.attended
    assert not links.permissions(scope.but(chat="other"), url)  # in its own chat, the owner also typed it
    assert links.permissions(scope, f"{url}?more") and links.permissions(scope.but(job=None, chat="other"), url)


def test_a_question_about_a_plain_reminder_names_the_request_and_shows_the_start(world):
    w = world()
    saved(w, cron="0 7 * * *", say="Take the pills")
    after_a_letter(w, call("schedule", id="pills", cron="0 7 * * *", at=FAR))
    (asked,) = questions(w)
    assert asked["text"].startswith("Your request `") and "task" not in asked["text"]
    assert "not before Wednesday 17 May 2090" in asked["text"] and not w.app.reminders.find("abc").timetable.start
    w.send(asked["buttons"][0]["command"])
    w.rig.settle()
    assert w.app.reminders.find("abc").row()["next"].startswith("2090-05-18T07:00")
