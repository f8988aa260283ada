"""Every version must open the home that is stored beside this file. Never make it anew: add one for each format."""

from pathlib import Path

from agentd.safety.history import History
from agentd.service.backup.restoring import restore
from tests.support.functions import Bench
from tests.support.harness import until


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
