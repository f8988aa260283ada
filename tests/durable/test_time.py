"""Suspends and corrections of the clock. Redis's time is shifted inside the engine's script."""

import json
import tarfile
import threading
import time

import pytest
from redis import RedisError

from agentd.durable import Kind, Retry, engine
from agentd.durable.runner import Runner
from agentd.durable.schedules import Schedules, Timetable
from agentd.service import roles
from agentd.service.backup import saving, store
from agentd.service.status import roles as roles_alive
from tests.support.functions import Bench
from tests.support.harness import until
from tests.support.inline import Inline
from tests.support.rig import WORK, Rig

DAY = 86400


@pytest.fixture
def rig(redis):
    return Rig(redis)


def set_clock(rig, offset):
    """From now on the engine's clock is `offset` seconds ahead of the true one."""
    script = engine.SCRIPT.replace("time[1] + time[2] / 1e6", f"time[1] + time[2] / 1e6 + {offset}")
    assert script != engine.SCRIPT
    rig.engine._script = rig.engine.redis.register_script(script)
    rig.engine.now = lambda: time.time() + offset


def tick_at(rig, *offsets):
    for offset in offsets:
        set_clock(rig, offset)
        rig.engine.call("tick", 1)


def claimed(rig):
    id = rig.start(lambda ctx: None)
    assert rig.engine.call("claim", id, "fence", "holder", 30)
    return id


def test_a_suspend_does_not_end_a_lease(rig):
    id = claimed(rig)
    tick_at(rig, 3600, 3601, 7200)  # the second suspend comes before the holder has renewed
    assert rig.engine.call("renew", id, "fence", 30)
    tick_at(rig, 7216)
    assert (rig.engine.get(id).status, rig.engine.get(id).recoveries) == ("running", 0)


@pytest.mark.parametrize("ticks", [(15.1, 30.2), (3600, 3615.1)])
def test_a_silent_holder_still_loses_its_run(rig, ticks):
    id = claimed(rig)
    tick_at(rig, *ticks)
    assert rig.engine.get(id).recoveries == 1


def test_work_from_a_clock_that_was_ahead_goes_on_after_the_correction(rig):
    set_clock(rig, 3 * DAY)
    abandoned, attempts = claimed(rig), []

    def flaky(ctx):
        attempts.append(ctx.run.id)
        if len(attempts) == 1:
            raise Retry("busy", after=0.2)

    retrying = rig.start(flaky, Kind("flaky", object, object))
    sleeping = rig.start(lambda ctx: ctx.sleep_until(ctx.now() + 0.2), Kind("sleepy", object, object))
    for id in (retrying, sleeping):
        rig.runner.execute(id)
    delayed = rig.start(lambda ctx: None, Kind("delayed", object, object), at=rig.engine.now() + 0.2)
    queued = rig.start(lambda ctx: None)
    set_clock(rig, 0)
    assert [rig.ended(id).status for id in (queued, retrying, sleeping, delayed)] == ["completed"] * 4
    newest = rig.start(lambda ctx: None)
    assert [run.id for run in rig.engine.runs(kind=WORK.name)] == [newest, queued, abandoned]
    tick_at(rig, 15.1, 30.2)
    assert rig.engine.get(abandoned).recoveries == 1


@pytest.mark.parametrize("moment", ["before it waits", "as it wakes"])
def test_a_sleep_ends_though_the_correction_finds_its_run_awake(rig, moment):
    def handler(ctx):
        deadline = ctx.now() + 0.2
        if moment == "before it waits":
            tick_at(rig, 0)
        ctx.sleep_until(deadline)

    set_clock(rig, 3 * DAY)
    id = rig.start(handler)
    rig.runner.execute(id)
    if moment == "as it wakes":
        tick_at(rig, 3 * DAY + 1, 0)
    assert rig.ended(id).status == "completed"


def test_a_wait_from_before_the_wrong_clock_keeps_its_time(rig):
    id = rig.start(lambda ctx: ctx.sleep_until(ctx.now() + 7 * DAY))
    rig.settle()
    due = rig.engine.query("ZSCORE", "due", id)
    tick_at(rig, 3 * DAY, 0)
    assert rig.engine.query("ZSCORE", "due", id) == due


def test_schedules_go_on_after_the_correction(world):
    w = world()
    rig, schedules = w.rig, Schedules(w.app.engine)
    rig.handle(WORK, lambda ctx: None)
    friday = time.time() + 5 * DAY
    timetables = {"every": Timetable(every=3600), "cron": Timetable(cron="0 * * * *"), "once": Timetable(at=friday)}
    with rig.engine.batch() as tx:
        for name, timetable in timetables.items():
            schedules.set(tx, name, timetable, WORK)
    set_clock(rig, 3 * DAY)
    rig.settle()
    rig.engine.query("ZADD", "alive:worker", rig.engine.now(), "dead")
    assert schedules.next("every") > time.time() + 3 * DAY
    set_clock(rig, 0)
    rig.settle()
    assert max(schedules.next("every"), schedules.next("cron")) <= time.time() + 3600
    assert schedules.next("once") == friday
    assert len(rig.engine.runs(kind="slot", status="waiting")) == 3
    assert not roles_alive(w.app)["worker"]
    set_clock(rig, 3600)
    rig.settle()
    assert len(rig.engine.runs(kind=WORK.name)) == 3  # cron's slot has fired already, on the wrong clock


def test_slots_that_only_the_wrong_clock_planned_fire_when_their_day_comes(world):
    w = world()
    w.rig.handle(WORK, lambda ctx: None)
    set_clock(w.rig, 3 * DAY)
    with w.app.engine.batch() as tx:
        Schedules(w.app.engine).set(tx, "daily", Timetable(cron="0 9 * * *"), WORK)
    for day in (4, 0, 1, 2, 3, 4):
        set_clock(w.rig, day * DAY)
        w.rig.settle()
    assert len(w.app.engine.runs(kind=WORK.name)) == 5


def test_a_slot_planned_just_before_the_clock_jumped_fires_once(world):
    w = world()
    w.rig.handle(WORK, lambda ctx: None)
    schedules = Schedules(w.app.engine)
    with w.app.engine.batch() as tx:
        schedules.set(tx, "hourly", Timetable(cron="0 * * * *"), WORK)
        set_clock(w.rig, 3 * DAY)  # between reading the time and storing the slot
    due = schedules.next("hourly")
    for offset in (3 * DAY, 0, 3600):
        set_clock(w.rig, offset)
        w.rig.settle()
    assert [run.input["due"] for run in w.app.engine.runs(kind=WORK.name)] == [due]


@pytest.mark.parametrize("idle", [False, True])
def test_a_backup_keeps_messages_whose_ids_are_in_the_future(world, redis, tmp_path, monkeypatch, idle):
    w = world()
    feed = w.app.feed
    redis.xadd("feed:main", {"event": json.dumps({"type": "tool"})}, id=f"{int(time.time() + 3 * DAY)}000-0")
    w.ask("One")
    feed.archive()
    if idle:
        with w.app.engine.batch() as tx:
            feed.drop_archived(tx, "main")
    monkeypatch.setenv("AGENTD_REDIS_URL", w.app.settings.redis_url)
    saving.save(w.home, tmp_path / "backup.tar.gz", secrets=False)
    with tarfile.open(tmp_path / "backup.tar.gz") as archive:
        name = next(name for name in archive.getnames() if name.endswith("messages.jsonl"))
        assert archive.extractfile(name).read() == feed.file("main").read_bytes()
    _, lines = store.snapshot(redis)
    redis.flushall()
    store.load(redis, map(store.Record.model_validate_json, lines))
    w.ask("Two")
    assert [message["text"] for message in feed.messages("main") if message["role"] != "assistant"] == ["One", "Two"]


def test_a_redis_error_does_not_make_the_clock_wait_for_an_upload(world, monkeypatch):
    w, uploading, done = world(), threading.Event(), threading.Event()
    upload = Kind("upload", object, object, queue="gateway")
    id = w.rig.start(lambda ctx: uploading.set() or done.wait(10), upload)

    def fail_after_one_tick(engine, dispatch):
        dispatch(id, "gateway")
        until(uploading.is_set)
        raise RedisError

    monkeypatch.setattr(roles, "keep_time", fail_after_one_tick)
    with pytest.raises(RedisError):
        roles._clock(w.app, Runner(w.app.engine, "gateway", 30), None)()
    assert w.app.engine.get(id).status == "running"
    done.set()
    until(lambda: w.app.engine.get(id).finished)


def test_finished_runs_are_capped_by_size(rig):
    ids = [rig.ended(rig.start(lambda ctx: ctx.step("big", lambda: "x" * 50_000))).id for _ in range(10)]
    rig.engine.sweep(3600, 100, max_bytes=350_000)
    assert len(rig.engine.runs()) == 10  # whoever waits for them may not have read them yet
    set_clock(rig, 60)
    rig.engine.sweep(3600, 100, max_bytes=350_000)
    assert [run.id for run in rig.engine.runs()] == ids[:-4:-1]


def test_a_reminder_set_on_the_wrong_clock_fires_at_the_time_that_it_names(world):
    w = world()
    rig, friday = w.rig, time.time() + 5 * DAY
    rig.handle(WORK, lambda ctx: None)
    set_clock(rig, 3 * DAY)
    with rig.engine.batch() as tx:
        Schedules(w.app.engine).set(tx, "once", Timetable(at=friday), WORK)
    for offset, fired in ((3 * DAY, 0), (0, 0), (5 * DAY - 60, 0), (5 * DAY + 1, 1)):
        set_clock(rig, offset)
        rig.settle()
        assert len(rig.engine.runs(kind=WORK.name)) == fired


@pytest.mark.parametrize(
    ("wait", "ends_after"),
    [("ctx.sleep_until({})", 5 * DAY), ("ctx.emit('friday', at={})", 5 * DAY), ("ctx.sleep(days=2)", 2 * DAY)],
)
def test_a_function_s_wait_keeps_its_date_or_its_length(world, wait, ends_after):
    w = world()
    bench = Bench(Inline(w))
    name = bench.define(wait.format(time.time() + 5 * DAY))
    set_clock(w.rig, 3 * DAY)
    bench.start(name)
    for offset, waiting in ((3 * DAY, 1), (0, 1), (ends_after - 60, 1), (ends_after + 60, 0)):
        set_clock(w.rig, offset)
        w.rig.settle()
        assert sum(run.subject == name for run in w.app.engine.runs(status="waiting")) == waiting
