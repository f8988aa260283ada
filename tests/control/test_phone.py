"""The same over Telegram, HTTP and the terminal, with a real daemon that restarts."""

import json
import subprocess

import pexpect
import psutil
import pytest

from agentd.storage.home import PACKAGE
from tests.memory.test_relevant_notes import write_distilled
from tests.sidecar.test_function_files import examples
from tests.support.channeling import pocket_in, request_for
from tests.support.functions import Bench
from tests.support.harness import AGENTD, WAIT_TIMEOUT, Daemon, unique, until
from tests.support.phones import HttpPhone, TelegramPhone
from tests.support.scripted.goal import claiming, implement, shop, verdict
from tests.support.scripted.model import call, calls, error, in_turn, say
from tests.support.scripted.site import Site
from tests.support.world import is_summary

FUNCTION = 'from agentd import function\n\n@function(every="1h")\ndef tide(ctx):\n    return "high water"\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def pocket(tmp_path_factory, site):
    with pocket_in(tmp_path_factory.mktemp("phone")) as pocket:
        del pocket.daemon.env["AGENTD_TIMEZONE"]
        pocket.daemon.start(TZ="UTC", AGENTD_ALLOW_PRIVATE=site.host)
        yield pocket


@pytest.fixture(params=[TelegramPhone, HttpPhone], ids=["telegram", "http"])
def phone(request, pocket):
    yield request.param(pocket)
    assert not [why for _, why in pocket.telegram.refused if not why.startswith(("Too Many", "Conflict"))]


def test_the_welcome_sets_the_zone_and_the_roles_restart_on_it(pocket):
    side, daemon = pocket.side("telegram"), pocket.daemon
    before = {name: daemon.child(name).pid for name in ("redis", "worker")}
    side.say(marker := side.script(call("set", key="timezone", value="Asia/Tokyo"), say("Welcome.")))
    side.heard("Welcome.")
    assert b"first conversation" in request_for(side, marker).raw
    until(lambda: daemon.child("worker").pid != before["worker"] and daemon.healthy())
    assert daemon.child("redis").pid == before["redis"]
    assert b"Asia/Tokyo" in request_for(side, side.round_trip()).raw
    assert daemon.cli("set", "timezone").stdout.strip() == "Asia/Tokyo"


def test_http_gets_the_welcome_unless_a_script_writes(pocket, chat):
    daemon = pocket.daemon
    daemon.app.engine.query("DEL", "welcomed")
    daemon.model.script(chat, "Hi.")
    assert daemon.cli("ask", chat, "--conversation", chat).stdout == "Hi.\n"
    assert b"first conversation" not in daemon.model.seen(chat)[-1].raw
    assert b"first conversation" in HttpPhone(pocket).ask("Hi.").raw


def test_a_proposed_setting_takes_one_tap(phone):
    dollars = {"telegram": 3, "http": 4}[phone.name]
    phone.ask(call("set", key="budget.goal_dollars", value=dollars), "Tap it.")
    phone.tap("Change ", f"/set budget.goal_dollars {dollars}.0")
    phone.heard("is now")
    assert f"budget.goal_dollars = {dollars}:" in phone.use(call("look_up", topic="settings", name="goal_dollars"))


def test_the_agent_knows_its_manual_its_spending_and_its_owner(phone):
    write_distilled(phone.daemon, "memory/2020-05-08.md", f"My {phone.name} dentist is Dr Okafor")
    steps = call("skill", name="manual/settings"), call("look_up", topic="spending"), "Him."
    seen = phone.ask(*steps, words="Who is my dentist?").text
    assert "AGENTD_TIMEZONE" in seen and "This conversation today: $" in seen
    assert f"2020-05-08 My {phone.name} dentist is Dr Okafor" in seen


def test_the_agent_looks_up_its_runs_grants_goals_schedules_and_health(phone):
    topics = {"runs": "completed: Before.", "grants": "workspace", "goals": "goal", "schedules": "", "health": "worker"}
    phone.ask("Before.")
    seen = phone.ask(calls(*(call("look_up", topic=topic) for topic in topics)), "Looked.")
    for result, expected in zip(seen.results, topics.values(), strict=True):
        assert expected in result.text and not result.is_error


def test_recall_takes_several_phrasings_and_marks_a_neighbour(phone):
    log = f"memory/2020-06-0{len(phone.name)}.md"
    write_distilled(phone.daemon, log, f"The {phone.name}mobile is red", "Lunch was late")
    found = phone.use(call("recall", query="automobile", also=[f"red {phone.name}mobile"]))
    assert f"10:00] The {phone.name}mobile is red" in found and "context] Lunch was late" in found


def test_the_agent_offers_to_forget_and_a_tap_erases(phone):
    word = unique("gate")
    phone.ask(call("forget", text=word), "Tap it.", words=word)
    phone.tap("I found", "Forget")
    phone.heard("Forgotten.")
    request = phone.ask("Gone.")
    assert "[forgotten]" in request.text and word.encode() not in request.raw


def test_a_pasted_key_is_scrubbed_once_it_is_a_secret(phone):
    key, name = unique("pasted"), f"PASTED_{phone.name}"
    phone.ask("Noted.", words=key)
    phone.say(f"/secret {name}")
    phone.heard("next message")
    phone.say(key)
    phone.heard("Stored")
    until(lambda: all(run.finished for run in phone.daemon.app.engine.runs(kind="erasure")))
    request = phone.ask("Anything else?")
    assert f"[secret {name}]" in request.text and key.encode() not in request.raw


def test_a_folder_is_opened_with_a_tap_and_a_change_is_undone_in_words(phone, tmp_path):
    phone.model.script("Go on with the owner's request", call("write", path=f"{tmp_path}/a", content="a"), "Written.")
    phone.ask(call("read", path=str(tmp_path)), "It is closed.")
    phone.tap("Open the folder", "Open it")
    phone.heard("Written.")
    assert (tmp_path / "a").exists()
    assert str(tmp_path) in (request := phone.model.seen("Go on with the owner's request")[-1]).system + request.text
    phone.say("Undo that")
    phone.heard("Removed")
    assert not (tmp_path / "a").exists()


def test_a_watcher_costs_nothing_until_its_page_changes_and_is_repaired(phone, site):
    bench, name = Bench(phone.daemon), f"watch_{phone.name}"
    url = site.page(f"/{name}", "<script>1</script><p>All open</p>")
    (recipe,) = (code for code in examples(PACKAGE / "skills/bundled/functions/SKILL.md") if "watch_page" in code)
    source = recipe.replace("https://example.com/page", url).replace("watch_page", name)
    phone.ask(call("write", path=f"functions/{name}.py", content=source), "Watching.", words=url)
    before = len(phone.model.requests)
    for number in range(2):
        site.page(f"/{name}", f"<script>{number}</script><p>All open</p>")
        assert bench.run(name, trigger="schedule").status == "completed"
    assert len(phone.model.requests) == before
    phone.model.script("+Mill Lane is shut", "It is shut.")
    site.page(f"/{name}", "<p>Mill Lane is shut</p>")
    bench.run(name, trigger="schedule")
    phone.heard("It is shut.")

    bench.save(f"{name}.py", source.replace("().text", "().json()"))
    fix = call("edit", path=f"functions/{name}.py", old=".json()", new=".text")
    phone.model.script(f"Repair the function {name}", fix, "The page is HTML.")
    bench.start(name, trigger="schedule")
    broke, outcome, *_ = phone.heard("I repaired it").splitlines()
    assert broke.endswith("not in the format that it expects.") and "trial run" in outcome
    bench.save(f"{name}.py", "def (")
    phone.hasten("function-broken", name)
    assert "SyntaxError" in phone.heard("still runs")


def test_a_task_repeats_at_an_interval_sees_its_last_report_and_fails_aloud_once(phone):
    task = unique("task")
    failure = error(400, message="broken")
    reports = in_turn(
        "Two apples", lambda request: f"Seen before: {'Two apples' in request.text}", failure, failure, "A pear"
    )
    phone.model.when(lambda request: "Scheduled task" in request.text and task in request.text, reports)
    phone.use(call("schedule", every="90m", task=task))
    (reminder,) = phone.daemon.app.reminders.all()

    def ended():
        return sum(task in str(run.input) for run in phone.daemon.app.engine.runs(kind="reminder") if run.finished)

    for count in range(1, 6):
        phone.hasten("slot", reminder.id)
        until(lambda count=count: ended() == count)
    phone.heard("A pear")
    first, second, failed, _ = phone.texts()[-4:]
    assert "Two apples" in first and "Seen before: True" in second and "gave no result" in failed
    phone.say("/schedules")
    phone.tap("every 90 minutes", "Pause 1")
    phone.heard("Paused")
    phone.say("/schedules")
    phone.tap("(paused)", "Cancel 1")
    phone.heard("Cancelled")
    assert not phone.daemon.app.reminders.all()


def test_a_goal_keeps_its_time_limit_and_pauses_after_an_answer_that_does_not_choose_to_go_on(phone):
    objective = unique("objective")
    phone.model.script(f"Go on with the goal: {objective}", call("update_goal", status="waiting", reason="Which?"), "")
    phone.say(f"/goal {objective}\nbudget: $5, 8h")
    phone.heard("Which?")
    phone.say("/goal budget $15")
    phone.heard("$15 or 8 h")
    assert phone.ask("I will stop.", words="Stop working on this").text.count("Keep the whole scope") == 1
    phone.heard("paused after your message")
    assert phone.texts()[-2] == "I will stop."
    phone.tap("paused after your message", "Resume")
    until(lambda: len(phone.model.seen(f"Go on with the goal: {objective}")) > 2)
    phone.say("/goal clear")


def test_a_goal_opens_its_repository_with_a_tap_and_the_judge_and_the_summariser_see_its_work(phone, tmp_path):
    repo, objective = shop(tmp_path / "shop"), unique("objective")

    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b.example", *arguments], cwd=repo, check=True)

    def requests(matches):
        return [request for request in phone.model.requests if objective in request.text and matches(request)]

    (repo / "page.txt").write_text("The bridge is closed until May. " * 20)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before the goal"]):
        git(*command)
    find = calls(call("read", path="page.txt"), call("update_goal", status="waiting", reason="Which?"))
    turns = in_turn(find, claiming(implement(2)))
    phone.model.script(f"Go on with the goal: {objective}", turns, "")
    phone.model.when(lambda request: objective in request.text and "verdict" in request.tools, verdict("met"))
    phone.say(f"/goal {objective} in {repo}")
    phone.tap("is not open to me", "Open it for this goal")
    phone.heard("Which?")
    goals = phone.daemon.app.goals.store  # the question is sent before the goal begins to wait
    until(lambda: any(objective in goal.objective and goal.status == "waiting" for goal in goals.all()))
    assert repo not in phone.daemon.app.policy.folders()
    git("commit", "--allow-empty", "-qm", "During the goal")
    phone.say("/compact")
    assert "The bridge is closed" in until(lambda: requests(is_summary))[0].text
    phone.say("/goal resume")
    phone.heard("Goal complete")
    brief = requests(lambda request: "verdict" in request.tools)[0].text
    assert "During the goal" in brief and "+times_1" in brief and "Before the goal" not in brief
    worked = phone.model.seen(f"Go on with the goal: {objective}")
    assert all(request.text.count("Keep the whole scope") == 1 and "Removed:" not in request.text for request in worked)


@pytest.mark.parametrize(("name", "outcome"), [("telegram", "Stored"), ("slack", "delete it yourself")])
def test_a_secret_leaves_the_chat_where_the_platform_allows(pocket, name, outcome):
    side, key, value = pocket.side(name), f"KEY_{name}", unique("value") + "x" * 3500  # long enough to be queued
    side.command(side.chat, f"secret {key}")
    side.heard("next message")
    update = side.say(value)
    side.heard(outcome)
    side.round_trip()
    assert side.daemon.app.secrets.get(key) == value
    assert not side.daemon.app.engine.runs(kind="arrival")
    assert not any(value.encode() in request.raw for request in side.model.requests)
    if name == "telegram":
        assert update.deleted


def test_functions_have_buttons(phone):
    daemon, name = phone.daemon, f"a_tide_{phone.name}"
    Bench(daemon).save(f"{name}.py", source := FUNCTION.replace("tide", name))
    daemon.app.functions.wait(daemon.app.functions.start(name))
    assert "completed: high water" in phone.use(call("look_up", topic="functions", name=name))
    number = [row["name"] for row in daemon.app.functions.list()].index(name) + 1
    phone.say("/functions")
    phone.tap(name, f"Pause {number}")
    phone.tap("Paused", "Resume")
    phone.heard("is live")
    phone.say(f"/functions remove {name}")
    phone.tap("Removed", "Undo")
    file = daemon.workspace / f"functions/{name}.py"
    until(lambda: file.exists() and file.read_text() == source)


def test_the_terminal_neither_shows_nor_keeps_a_secret(pocket):
    daemon = pocket.daemon
    env = daemon.env | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    options = {"env": env, "cwd": daemon.workspace, "encoding": "utf-8", "timeout": WAIT_TIMEOUT}
    with pexpect.spawn(str(AGENTD), ["chat", "-c", "tty"], **options) as chat:
        chat.expect("Enter sends")
        chat.send("/secret TYPED\r")
        chat.expect("next message")
        chat.send("q7z")  # too short to be scrubbed afterwards
        chat.expect(r"\*")
        shown = chat.before
        chat.send("\r")
        chat.expect("Stored")
        assert "q7" not in shown + chat.before
        chat.send("/forget q7z\r")
        chat.expect("I found")
    assert daemon.app.secrets.get("TYPED") == "q7z"
    history = daemon.home.local / "chat.history"
    assert not history.exists() or "q7z" not in history.read_text()


def test_a_role_on_its_own_restarts_under_the_same_process_id(redis, tmp_path):
    redis.flushall()
    redis.config_set("appendonly", "yes")
    daemon = Daemon(tmp_path)
    daemon.env["AGENTD_REDIS_URL"] = f"unix://{redis.connection_pool.connection_kwargs['path']}"
    daemon.process = subprocess.Popen([AGENTD, "gateway"], env=daemon.env)

    def model():
        try:
            return daemon.http("GET", "/api/status")[1]["model"]
        except (OSError, json.JSONDecodeError):
            return None

    try:
        until(model)
        assert "restarts" in daemon.cli("set", "model", "openai:other").stdout
        until(lambda: model() == "openai:other")
        assert psutil.Process(daemon.process.pid).status() != psutil.STATUS_ZOMBIE
    finally:
        daemon.close()
        redis.config_set("appendonly", "no")
