"""Runs, functions, goals, spending and the overview in a browser. The daemon is this file's own, in Tokyo's time."""

import re
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from agentd.durable import Kind
from agentd.llm.base import Usage
from agentd.llm.spending import Payer
from tests.support.browser import chromium, link
from tests.support.functions import Bench, source_of
from tests.support.harness import WAIT_TIMEOUT, Daemon, unique, until
from tests.support.scripted.goal import Scene, busy, claiming
from tests.support.scripted.model import call, error, in_turn, say
from tests.support.trusting import expose

ZONE = "Asia/Tokyo"
SMALL_TARGETS = """() => [...document.querySelectorAll("main :is(a, button, summary, select, input, label)")]
    .filter((each) => each.checkVisibility() && !each.matches("label input") && !each.closest(".empty"))
    .filter((each) => Math.min(each.getBoundingClientRect().width, each.getBoundingClientRect().height) < 43.5)
    .map((each) => each.outerHTML)"""
expect.set_options(timeout=WAIT_TIMEOUT * 1000)


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("work"))
    try:
        yield daemon.start(AGENTD_TIMEZONE=ZONE, TZ="UTC")
    finally:
        daemon.close()


@pytest.fixture(scope="module")
def page(daemon):
    with chromium() as browser:
        page = browser.new_context().new_page()
        page.goto(link(daemon))
        page.wait_for_selector(".brand")
        page.base = page.url.rpartition("/")[0]
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


def visit(page, path):
    """Also checks the page on a phone."""
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.goto(page.base + path).status == 200
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate(SMALL_TARGETS) == []
    page.set_viewport_size({"width": 1280, "height": 720})


def press(within, name):
    """By keyboard."""
    within.get_by_role("button", name=name, exact=True).first.press("Enter")


def buttons(page):
    return page.locator("main header button").all_inner_texts()


def newest(daemon, kind, **filters):
    return until(lambda: daemon.app.engine.runs(1, kind=kind, **filters), what=f"a {kind} run")[0]


def test_a_schedules_timer_is_not_listed_and_takes_no_action(page, daemon, chat):
    daemon.use(call("schedule", at="2090-01-01T09:00", say=chat))
    slot = newest(daemon, "slot")
    visit(page, "/runs")
    assert slot.id not in page.content()
    visit(page, f"/run?id={slot.id}")
    assert buttons(page) == []
    expect(page.locator("#wait")).to_contain_text("It wakes at 1 Jan 2090 09:00")
    expect(page.locator("body")).to_contain_text(ZONE)
    assert "agentd schedules" in daemon.cli("runs", "cancel", slot.id).stderr
    visit(page, "/schedules")
    press(page, "Cancel")
    expect(page.locator("#toast")).to_contain_text("Cancelled")
    visit(page, f"/run?id={slot.id}")
    assert buttons(page) == []
    assert daemon.cli("runs", "retry", slot.id).returncode == 1
    assert daemon.app.engine.get(slot.id).status == "cancelled"


def test_a_functions_timer_is_neither_cancelled_nor_retried(page, daemon):
    bench = Bench(daemon)
    name = bench.define("return 1", 'cron="0 0 29 2 *"')
    slot = until(lambda: next((run for run in daemon.app.engine.runs(kind="slot") if name in str(run.input)), None))
    for change in (bench.functions.resume, bench.functions.pause):
        change(name)
        visit(page, f"/run?id={slot.id}")
        assert buttons(page) == []
        for action in ("cancel", "retry"):
            url, origin = f"{page.base}/run/{action}", {"Origin": daemon.url}
            assert "error" in page.request.post(url, data={"id": slot.id}, headers=origin).json()
    assert not bench.functions.runs(name)


def test_a_sub_agent_is_cancelled_as_a_whole_and_its_second_answer_reaches_the_chat(page, daemon, chat):
    gate, task = threading.Event(), unique("task")
    daemon.model.script(task, in_turn(say("one two", deltas=2, gate=gate), "The second answer."))
    daemon.model.script(chat, call("delegate", task=task, background=True), "Started.")
    daemon.model.when(lambda request: "It was stopped before" in request.last, "It was stopped.")
    daemon.model.when(lambda request: "The second answer." in request.last, "Here it is.")
    daemon.ask(chat, chat)
    until(lambda: daemon.model.seen(task))
    visit(page, f"/run?id={newest(daemon, 'report', conversation=chat).id}")
    assert buttons(page) == []
    visit(page, f"/runs?conversation={chat}")
    assert page.locator(".row .what b").all_inner_texts() == ["Sub-agent", "Turn"]
    page.locator(".row", has_text=task).press("Enter")
    press(page, "Cancel")
    daemon.heard(chat, "It was stopped.")
    gate.set()
    press(page, "Start again")
    expect(page.locator("#note")).to_contain_text("started again already")
    daemon.heard(chat, "Here it is.")


def test_a_failed_turn_shows_its_failure_and_is_asked_again_once_the_chat_has_moved_on(page, daemon, chat):
    question, later = f"{chat} What is the capital of Peru?", unique("later")
    daemon.model.script(chat, error(400, message="A bad day"))
    daemon.model.when(lambda request: later in request.last, "Something else.")
    daemon.model.when(lambda request: "repeats this" in request.last and question in request.last, "Lima.")
    daemon.ask(chat, question)
    turn = newest(daemon, "turn", conversation=chat)
    visit(page, f"/run?id={turn.id}")
    expect(page.locator(".timeline .failed")).to_contain_text("A bad day")
    assert buttons(page) == ["Retry"]
    daemon.ask(chat, later)
    page.reload()
    press(page, "Ask again")
    daemon.heard(chat, "Lima.")
    expect(page.locator("#note")).to_contain_text("asked again already")
    created = datetime.fromtimestamp(turn.created, ZoneInfo(ZONE))
    assert f"{created:%Y-%m-%d %H:%M:%S} JST" in daemon.cli("runs", "list", "-c", chat).stdout


def test_a_goals_failed_turn_resumes_the_goal(page, daemon):
    scene = Scene(daemon, error(400, message="A bad day"))
    scene.set()
    scene.reaches("blocked")
    visit(page, "/overview")
    expect(page.locator("#needs")).to_contain_text(scene.name)
    visit(page, f"/run?id={newest(daemon, 'turn', conversation=scene.name, status='failed').id}")
    scene.worker = claiming()
    press(page, "Resume the goal")
    expect(page.locator("#toast")).to_contain_text("Goal resumed")
    scene.reaches("complete")


def test_a_goal_says_what_limits_it_and_follows_changes_while_a_budget_is_typed(page, daemon):
    scene = Scene(daemon, claiming())
    scene.set("check: echo 2 tests failed; false", "budget: 5M")
    scene.reaches("blocked")
    visit(page, "/goals")
    card = page.locator(".goal", has_text=scene.name)
    expect(card).to_contain_text("only once the checks pass")
    assert [each.get_attribute("aria-label") for each in card.locator("progress").all()] == ["Tokens"]
    card.locator("summary").press("Enter")
    card.get_by_label("New budget").press_sequentially("9")
    scene.command("/goal budget 6M")
    expect(card).to_contain_text("of 6M")
    page.keyboard.type("M")
    expect(card.get_by_label("New budget")).to_have_value("9M")

    spent = Scene(daemon, busy)
    spent.set("budget: 1k")
    spent.reaches("budget_limited")
    visit(page, "/goals")
    assert page.locator(".goal", has_text=spent.name).locator("header button").all_inner_texts() == ["Clear"]


def test_goals_are_paged(page, daemon):
    for _ in range(2):
        (scene := Scene(daemon, claiming())).set()
        scene.reaches("complete")
    visit(page, f"/goals?skip={len(daemon.app.goals.all()) - 1}")
    expect(page.locator(".goal")).to_have_count(1)


def test_a_failing_function_says_so_and_its_retry_names_the_version(page, daemon):
    bench = Bench(daemon)
    name = bench.define("raise ValueError('no frost data')")
    daemon.model.when(lambda request: name in request.text, "I cannot fix it.")
    failed = bench.run(name, trigger="owner")
    until(lambda: bench.store.status(name).failures)
    visit(page, "/functions")
    expect(page.locator(".item", has_text=name).locator(".badge")).to_have_text(re.compile("failing|by failures"))
    for _ in range(4):
        bench.run(name, trigger="owner")
    until(lambda: name in bench.store.failing())
    visit(page, f"/function?name={name}")
    expect(page.locator("h1 .badge")).to_have_text("paused by failures")
    expect(page.locator("#failing")).to_contain_text("no frost data")
    visit(page, "/overview")
    expect(page.locator("#needs")).to_contain_text(name)
    expect(page.locator("#away")).to_contain_text("5 runs, 5 failed")
    bench.save(f"{name}.py", source_of(name, "return 1"))
    visit(page, f"/run?id={failed.id}")
    expect(page.locator("#note")).to_contain_text(f"{failed.version[:7]}, and not your later edits")
    expect(page.locator("#version")).to_contain_text("no longer live")


def test_a_broken_helper_is_rolled_back_and_history_marks_what_is_live(page, daemon):
    bench = Bench(daemon)
    bench.save("_rates.py", "RATE = 2\n")
    name = bench.define("return _rates.RATE", above="import _rates")
    bench.functions.history("_rates")
    bench.save("_rates.py", "RATE = (\n")
    assert bench.seen(f"{name}.py").error
    visit(page, f"/function?name={name}")
    page.get_by_role("link", name="_rates.py").first.press("Enter")
    expect(page.locator(".diff .added")).to_have_text("+RATE = (")
    assert page.locator(".version .badge").all_inner_texts() == ["not deployed", "live"]
    press(page, "Roll back to this")
    expect(page.locator(".version .badge")).to_have_text(["live"])
    assert not bench.store.source(f"{name}.py").error

    bench.save(f"{name}.py", "def (")
    visit(page, f"/function?name={name}")
    assert page.locator(".version .badge").all_inner_texts() == ["not deployed", "live"]


def test_erasing_a_stored_secret_is_not_listed(page, daemon, chat):
    daemon.command(chat, f"/secret LISTED={unique('value')}")
    erasure = newest(daemon, "erasure")
    for path in ("/runs", "/overview"):
        visit(page, path)
        assert erasure.id not in page.content()
    visit(page, "/runs?internal=on")
    assert erasure.id in page.content()


def test_todays_cost_includes_goals_with_their_own_budget(page, daemon):
    spending = daemon.app.models.spending
    spending.record(Payer(cause="goal", own_budget=True), daemon.app.settings.model, Usage(1000, dollars=1.44))
    total = spending.by("day")[str(spending.today())].dollars
    assert total - spending.against_cap()[0] >= 1.43
    for path in ("/spending", "/overview"):
        visit(page, path)
        expect(page.locator("#today dd").first).to_have_text(f"${total:.2f}")
        expect(page.locator(".causes li").first).to_contain_text("goal")


def test_a_turns_changes_are_undone_and_redone(page, daemon, chat):
    (file := daemon.workspace / "<b>list.txt").write_text("milk")
    daemon.use(call("write", path=file.name, content="eggs"), chat)
    visit(page, f"/run?id={newest(daemon, 'turn', conversation=chat).id}")
    expect(page.locator(".change li")).to_have_text("changed <b>list.txt")
    press(page, "Undo")
    expect(page.locator(".change .badge")).to_have_text("undone")
    assert file.read_text() == "milk"
    visit(page, "/changes")
    press(page, "Redo")
    expect(page.locator(".change .badge")).to_have_count(0)
    assert file.read_text() == "eggs"


def test_the_overview_leads_to_a_waiting_approval(page, daemon, chat):
    daemon.model.script(chat, expose(daemon), call("write", path=f"skills/{chat}.txt", content="x"), "Written.")
    daemon.send(chat, chat)
    until(lambda: daemon.app.policy.approvals.pending(chat))
    visit(page, f"/run?id={newest(daemon, 'turn', conversation=chat, status='waiting').id}")
    expect(page.locator("#wait")).to_contain_text("your approval")
    visit(page, "/changes")
    expect(page.locator("#notices")).to_contain_text(chat)
    visit(page, "/overview")
    expect(page.locator("#notices")).not_to_contain_text(chat)
    page.locator("#needs a", has_text=chat).press("Enter")
    expect(page.locator(".question")).to_contain_text(chat)


@pytest.mark.parametrize("internal", [3, 60])
def test_the_list_reaches_past_any_number_of_internal_runs(daemon, chat, internal):
    engine, later = daemon.app.engine, {"at": 4e9, "conversation": chat}
    listed = [engine.spawn(Kind(name, object, object), {}, **later) for name in ("turn", "distillation") * 2]
    with engine.batch() as tx:
        for _ in range(internal):
            tx.spawn(Kind("report", object, object), {}, **later)
    assert [row.run.id for row in daemon.app.runs.newest(2, 1, conversation=chat)] == [listed[2], listed[1]]


def test_a_turn_that_failed_every_model_call_says_how_often(page, daemon, chat):
    daemon.model.script(chat, error(500, retry_after=0))
    daemon.ask(chat, chat)
    visit(page, f"/run?id={newest(daemon, 'turn', conversation=chat).id}")
    expect(page.locator(".timeline .failed")).to_contain_text("tried 12 times")
