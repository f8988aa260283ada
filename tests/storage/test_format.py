"""Every version must open the homes in tests/support. Never make them anew: add one for each format."""

import subprocess
import tarfile
from pathlib import Path

import pytest

from agentd.durable.schedules import Schedules
from agentd.safety.history import History
from agentd.service import private_redis
from agentd.service.backup.restoring import restore
from agentd.storage.home import FORMAT
from tests.support.functions import Bench
from tests.support.harness import until
from tests.support.inline import cli
from tests.support.scripted.model import call

CHAT_GRANT_ENDS = 1801674472.9  # thirty days after it was given


@pytest.fixture(autouse=True)
def distiller(fresh):
    """The homes hold old notes, so the first heartbeat distils them."""
    fresh.model.when(
        lambda request: "update_memory" in request.tools, call("update_memory", add=["The cat is called Miso"])
    )


def test_a_home_of_format_1_opens_and_all_that_slept_in_it_wakes(fresh):
    _, held, _ = restore(fresh.home, Path(__file__).parents[1] / "support/format-1.tar.gz", force=False)
    engine = fresh.start().app.engine
    assert fresh.http("GET", "/api/conversations/fence/goal")[1]["status"] == "waiting"
    assert "Noted." in fresh.replies("main")
    assert "Miso" in fresh.http("GET", "/api/memory/search?q=cat")[1]["results"][0]["text"]
    assert History(fresh.home).log("functions/sleeper.py")
    assert fresh.ask("main", "hello") == "ok"
    assert any("called Miso" in request.text and "hello" in request.text for request in fresh.model.requests)

    for run in held:  # those that have fallen due by today
        engine.retry(run.id)
    (slot,) = (run for run in engine.runs(kind="slot", status="waiting") if "reminder" in run.input["name"])
    engine.query("ZADD", "due", 0, slot.id)
    Bench(fresh).emit("morning")
    fresh.heard("main", "Woke with 42")
    fresh.heard("main", "Feed the cat")
    until(lambda: any("The wait is over" in request.text for request in fresh.model.requests), what="the goal")
    assert not engine.runs(status="failed")


@pytest.mark.parametrize("source", ["home", "backup"])
def test_all_that_was_under_way_when_format_1_crashed_goes_on(fresh, source):
    """The archive holds a home as SIGKILL left it, and a backup taken a moment before."""
    if source == "home" and b"v=6." in subprocess.check_output([private_redis.program(), "--version"]):
        pytest.skip("Its log is from Redis 7")
    folder, held = fresh.home.root.parent, []
    with tarfile.open(Path(__file__).parents[1] / "support/format-1-crashed.tar.gz") as archive:
        archive.extractall(folder, [member for member in archive if member.name.startswith(source)], filter="tar")
    if source == "backup":
        _, held, _ = restore(fresh.home, folder / "backup.tar.gz", force=False)
    fresh.model.script("Pay the bill", "Began again.", "Settled.")
    fresh.model.script("Note the letter", *["Began again."] * 3, "Both are noted.")
    engine = fresh.start().app.engine
    assert fresh.home.format.read_text() == f"{FORMAT}\n"
    assert list(fresh.home.root.glob("replaced-*-kind-names/redis.jsonl"))
    for run in held:
        engine.retry(run.id)

    until(lambda: fresh.model.refused or "Settled." in fresh.replies("bills"), what="the resumed turn")
    assert not fresh.model.refused  # as it would thinking that was signed with the old home's path in the prompt
    assert (fresh.workspace / "payments.txt").read_text() == "paid\n"

    grants = fresh.command("letters", "/grants")
    assert "api.example.com" in grants and "/srv" in grants
    assert ("skills/granted/notes.txt" in grants) == (engine.now() < CHAT_GRANT_ENDS)
    assert fresh.command("letters", "/approve").startswith("Approved")
    fresh.heard("letters", "Both are noted.")
    assert (fresh.workspace / "skills/asked/notes.txt").read_text() == "planted"

    assert "https://news.example.org/today" in str([slot.input for slot in Schedules(engine).all()])
    assert "https://weather.example.net/oslo.json" in fresh.cli("functions", "show", "forecast").stdout
    assert engine.query("HEXISTS", "subscribers:function:forecast", "forecast")

    (slot,) = until(lambda: [run for run in engine.runs(kind="slot", status="waiting") if "Feed" in str(run.input)])
    engine.query("ZADD", "due", 0, slot.id)
    for event in ("morning", "bell"):
        Bench(fresh).emit(event)
    for text in ("Woke with 42", "The bell rang", "Feed the cat"):
        fresh.heard("main", text)
    assert "Feed the cat" in str([slot.input for slot in Schedules(engine).all()])
    until(lambda: any("The wait is over" in request.text for request in fresh.model.requests), what="the goal")
    assert not engine.runs(status="failed")


def test_a_command_migrates_an_older_home_with_no_daemon_running(fresh):
    with tarfile.open(Path(__file__).parents[1] / "support/format-1-crashed.tar.gz") as archive:
        archive.extractall(fresh.home.root.parent, filter="tar")
    listed = cli(fresh, "held")
    assert listed.returncode == 0, listed.stderr
    assert fresh.home.format.read_text() == f"{FORMAT}\n"
