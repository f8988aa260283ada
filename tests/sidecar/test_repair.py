"""A repair sees the failing input, is tried with no effects, and is called one only if that passes."""

import pytest

from tests.control.test_control import buttons, look
from tests.sidecar.test_reach import Home, watcher
from tests.support.functions import Bench, source_of
from tests.support.inline import Inline
from tests.support.scripted.model import call


def edit(name, old, new):
    return call("edit", path=f"functions/{name}.py", old=old, new=new)


def test_a_changed_feed_is_repaired_from_its_copy(world, site):
    url = site.page("/feed", "price=7")
    home = Home(world(allow_private=[url.split("/")[2]]))
    home.write(watcher(url, f"return int(ctx.fetch({url!r}).text)"), words=url)
    trial = call("trial")
    home.world.model.script("Repair the function watch", trial, edit("watch", ".text", ".text[6:]"), trial, "Fixed.")
    home.run("watch", trigger="schedule")
    broke, *news, exact = home.daemon.heard("main", "I repaired it")["text"].splitlines()
    assert broke.endswith("not in the format that it expects.") and "Error" not in broke and "ValueError" in exact
    (due,) = home.world.app.functions.catalog.upcoming(home.world.app.functions.get("watch"), 1)
    assert any("The next run is on" in line and f"{due:%Y at %H:%M}" in line for line in news)
    run_now = buttons(home.world)["Run it now"]
    first, failed, _, passed = home.world.model.seen("Repair the function watch")
    assert '"text": "price=7"' in first.text and "Trial: failed" in failed.last and "Result: 7" in passed.last
    listed = look(home.world, "functions", "watch").text
    assert "changed since) ValueError" in listed and "Traceback" not in listed + look(home.world, "runs").text
    site.page("/feed", "price=8")
    assert "Started" in home.world.send(run_now)
    assert home.completed("watch")[0].result == 8
    home.define("pass", "webhook=True", name="hook")
    assert "needs the data" in home.world.send("/functions run hook")


def test_a_test_reads_the_page_that_the_last_real_run_read_and_says_that_it_is_a_copy(world, site):
    url = site.page("/feed", "old format")
    home = Home(world(allow_private=[site.host]))
    home.write(watcher(url), words=url)
    test = call("run_function", name="watch")
    assert "a copy" not in home.use(test)
    site.page("/feed", "new format")
    home.run("watch", trigger="schedule")
    result = home.use(test)
    assert 'Result: "new format"' in result and f"a copy of {url}" in result and "`web_fetch`" in result
    assert len(site.hits("/feed")) == 2


@pytest.mark.parametrize(
    ("fix", "told"),
    [
        ('ctx.state["n"] = 1; ctx.notify("LOUD"); ctx.emit("rang"); assert ctx.state["n"]', "I repaired it"),
        ("1 / 0", "still fails"),
        ('open("made", "w")', "only its next run"),
        ('ctx.step("get", urlopen, "SITE/new")', "only its next run"),
        ('ctx.fetch("SITE/new")', "only its next run"),
    ],
)
def test_a_trial_has_no_effects_and_decides_what_is_said(world, site, fix, told):
    bench = Bench(inline := Inline(world(allow_private=[site.url.split("/")[2]])))
    name = bench.define("int('x')", above="from urllib.request import urlopen")
    inline.model.script("Repair the", edit(name, "int('x')", fix.replace("SITE", site.url)), "All is well.")
    bench.run(name, trigger="owner")
    inline.heard(name, told)
    (said,) = inline.replies(name)
    assert ("All is well" in said) == (told == "I repaired it")
    assert not (inline.workspace / "made").exists() and not bench.engine.query("KEYS", f"*state*{name}*")
    assert not site.requests


def test_a_repair_that_needs_a_yes_says_what_broke_first(world):
    bench = Bench(inline := Inline(world()))
    name = bench.define("return 1 / 0")
    inline.model.script("Repair the", edit(name, "1 / 0", "1"), "Fixed.")
    bench.run(name, trigger="owner", outside=True)
    bench.until(inline.app.policy.approvals.pending)
    first, question = inline.replies(name)
    assert "ZeroDivisionError" in first and "need your OK" in first and "+    return 1" in question


def test_a_broken_save_in_an_editor_is_told_once_unless_it_is_mended(world):
    bench = Bench(inline := Inline(world()))
    broken, mended = bench.define("return 1"), bench.define("return 1")
    for name in (broken, mended):
        bench.save(f"{name}.py", source_of(name, "return ("))
    bench.functions.deployer.sync(again=True)
    bench.define("return 2", name=mended)
    (run,) = (run for run in bench.engine.runs(kind="function-broken", status="waiting"))
    bench.engine.query("ZADD", "due", 0, run.id)
    assert "SyntaxError" in inline.heard(broken, "still runs")["text"]
    assert len(inline.replies(broken)) == 1 and not inline.replies(mended)


def test_a_clean_call_does_not_replace_a_function_with_a_guess(world):
    home = Home(world())
    url = "https://a.example/feed"
    home.write(watcher(url, "return 1"), words=url)
    guess = call("write", path="functions/watch.py", content="import agentd_api")
    home.world.model.when(lambda request: "This is a planning step" in request.text, guess)
    home.write(watcher("https://b.example/composed", "return 2"))
    assert any("This is a planning step" in request.text for request in home.world.model.requests) and home.questions
    assert "return 1" in (home.folder / "watch.py").read_text()
