"""A function may be killed at any moment."""

import shutil
from contextlib import suppress

import psutil

from tests.support.functions import Bench, source_of
from tests.support.harness import is_gone, until
from tests.support.inline import Inline
from tests.support.scripted.model import call
from tests.support.trusting import question

ABOVE = """
    def effect(ctx, what, is_held=False):
        open(ctx.input + ".log", "a").write(what)
        hold(is_held)
    def hold(is_held):
        while is_held and not os.path.exists(go):
            time.sleep(0.05)
"""
BODY = """
    global go
    victim, moment = ctx.input.split("-")
    go = victim + ".go"
    ctx.step("a", effect, ctx, "a")
    ctx.notify(ctx.input)
    ctx.state[ctx.input] = ctx.state.get(ctx.input, 0) + 1
    if moment == "asleep":
        while not ctx.step("look", os.path.exists, go):
            ctx.sleep(1)
    if moment == "waiting":
        ctx.wait_for(go)
    if moment == "between":
        open(ctx.input + ".arrived", "w")
        hold(True)
    try:
        ctx.step("b", effect, ctx, "b", moment in ("effect", "repeatable"), retries=int(moment == "repeatable"))
    except OutcomeUnknown:
        ctx.step("unknown", effect, ctx, "?")
    return ctx.state[ctx.input]
"""
EFFECTS = {"asleep": "ab", "waiting": "ab", "between": "ab", "effect": "ab?", "repeatable": "abb"}


def kill_children(daemon):
    """A sandbox's inside outlives it by a moment, in which it could still finish a step."""
    doomed = daemon.child("sidecar").children(recursive=True)
    for child in doomed:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    until(lambda: all(map(is_gone, doomed)))


def test_a_killed_function_goes_on_and_repeats_only_what_it_may(fresh):
    bench = Bench(fresh.start())
    name = bench.define(BODY, above=ABOVE)
    clock = bench.define("pass", 'cron="0 7 * * *"')
    assert bench.save(f"{name}.py", "broken(").error

    def effects(input):
        log = fresh.workspace / f"{input}.log"
        return log.exists() and log.read_text()

    for victim in ("child", "sidecar", "tree"):
        runs = {moment: bench.start(name, f"{victim}-{moment}") for moment in EFFECTS}
        bench.asleep(runs["asleep"])
        bench.asleep(runs["waiting"])
        until((fresh.workspace / f"{victim}-between.arrived").exists)
        until(lambda victim=victim: effects(f"{victim}-effect") == effects(f"{victim}-repeatable") == "ab")
        if victim == "tree":
            fresh.kill()
            (bench.folder / "late.py").write_text(source_of("late", "pass"))
            fresh.start(AGENTD_TIMEZONE="Asia/Tokyo")
        else:
            kill_children(fresh) if victim == "child" else fresh.kill(victim)
        (fresh.workspace / f"{victim}.go").touch()
        bench.emit(f"{victim}.go")
        for moment, id in runs.items():
            assert (bench.ended(id).result, effects(f"{victim}-{moment}")) == (1, EFFECTS[moment]), (victim, moment)
            assert fresh.replies(name).count(f"{victim}-{moment}") == 1

    # What changed while it was down: a file, and the owner's time zone.
    until(lambda: bench.store.get("late") and bench.functions.show(clock)["next"] % 86400 == 22 * 3600)
    shutil.rmtree(bench.folder)
    until(lambda: not bench.store.all() and bench.folder.exists())
    assert bench.result(bench.define("return 'watched again'")) == "watched again"


def test_where_no_sandbox_works_a_function_asks_before_it_is_imported(world, tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr("agentd.safety.sandbox.bwrap_args.SYSTEM_PATH", [str(tmp_path)])
    bench = Bench(inline := Inline(world()))
    source = source_of("bare", "return 'ran'", above="open('imported', 'w')")
    saved = inline.use(call("write", path="functions/bare.py", content=source), "a")
    assert "once the owner has approved" in saved.text
    assert "open('imported', 'w')" in question(inline, "a").text and not (inline.workspace / "imported").exists()
    inline.command("a", "/approve")
    inline.heard("a", "bare is live")
    assert bench.result("bare") == "ran" and bench.store.status("bare").chat == "a"
    assert not bench.seen("low_disk.py").error and not inline.app.policy.approvals.pending()
    assert "once the owner has approved" in bench.save("bare.py", source_of("bare", "return 'unread'")).error
    assert "unread" in question(inline, "main").text and bench.result("bare") == "ran"
