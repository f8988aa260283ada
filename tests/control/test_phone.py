"""The same over Telegram, HTTP and the terminal, with a real daemon that restarts."""

import json
import subprocess

import pexpect
import psutil
import pytest

from tests.support.channeling import pocket_in, request_for
from tests.support.harness import AGENTD, WAIT_TIMEOUT, Daemon, unique, until
from tests.support.scripted.model import call, say

FUNCTION = 'from agentd import function\n\n@function(every="1h")\ndef tide(ctx):\n    return "high water"\n'


@pytest.fixture(scope="module")
def pocket(tmp_path_factory):
    with pocket_in(tmp_path_factory.mktemp("phone")) as pocket:
        del pocket.daemon.env["AGENTD_TIMEZONE"]
        pocket.daemon.start(TZ="UTC")
        yield pocket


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


def test_a_proposed_setting_takes_one_tap(pocket):
    side = pocket.side("telegram")
    side.say(side.script(call("set", key="budget.goal_dollars", value=3), say("Tap it.")))
    side.server.tap(side.heard("Change "), "/set budget.goal_dollars 3.0")
    side.heard("is now 3")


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


def test_functions_and_schedules_have_buttons(pocket):
    side, daemon = pocket.side("telegram"), pocket.daemon
    (daemon.workspace / "functions/tide.py").write_text(FUNCTION)
    until(lambda: daemon.app.functions.get("tide"))
    daemon.app.functions.wait(daemon.app.functions.start("tide"))
    side.say(marker := side.script(call("look_up", topic="functions"), say("Looked.")))
    side.heard("Looked.")
    assert "completed: high water" in request_for(side, marker).last
    number = [row["name"] for row in daemon.app.functions.list()].index("tide") + 1
    side.say("/functions")
    side.server.tap(side.heard("tide"), f"Pause {number}")
    side.server.tap(side.heard("Paused"), "Resume")
    until(lambda: not daemon.app.functions.is_paused(daemon.app.functions.get("tide")))
    assert "Removed" in daemon.command("main", "/functions remove tide")
    daemon.command("main", daemon.messages("main")[-1]["buttons"][0]["command"])
    assert (daemon.workspace / "functions/tide.py").read_text() == FUNCTION

    daemon.use(call("schedule", cron="0 7 * * *", say="Stretch"))
    side.say("/schedules")
    side.server.tap(side.heard("Stretch"), "Cancel 1")
    side.heard("Cancelled")
    assert not daemon.app.reminders.all()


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
