"""The five primitives, on a real Redis, with the clock turned by hand."""

import errno
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.durable import Kind, OutcomeUnknown, Retry
from agentd.durable.runner import Runner
from agentd.errors import UserError
from tests.support.rig import WORK, Crash, Rig

CHILD = Kind("child", object, object)


@pytest.fixture
def rig(redis):
    return Rig(redis)


@settings(max_examples=40)
@given(effects=st.lists(st.booleans(), min_size=1, max_size=5), crashes=st.sets(st.integers(0, 14), max_size=5))
def test_no_crash_repeats_an_effect_or_a_batch(redis, effects, crashes):
    rig, ran, moments = Rig(redis), [], iter(range(1000))

    def maybe_crash():
        if next(moments) in crashes:
            raise Crash

    def body(ctx, index):
        maybe_crash()
        ran.append(index)
        ctx.tx.redis("RPUSH", "committed", index)
        maybe_crash()
        return index

    def handler(ctx):
        results = []
        for index, effect in enumerate(effects):
            maybe_crash()
            try:
                results.append(ctx.step("same name", body, ctx, index, effect=effect))
            except OutcomeUnknown:
                results.append(None)
        return results

    results = rig.ended(rig.start(handler)).result
    assert redis.lrange("committed", 0, -1) == [str(result) for result in results if result is not None]
    for index, effect in enumerate(effects):
        assert ran.count(index) <= 1 if effect else results[index] == index


def test_a_step_gives_decoded_json_on_the_first_pass_too(rig):
    assert rig.ended(rig.start(lambda ctx: repr(ctx.step("pair", lambda: (1, 2))))).result == "[1, 2]"


def test_a_nested_step_is_refused(rig):
    assert "nested" in rig.ended(rig.start(lambda ctx: ctx.step("outer", ctx.step, "inner", int))).error


def test_the_same_id_or_dispatch_twice_is_one_run(rig):
    ran = []
    for _ in range(2):
        rig.start(lambda ctx: ran.append(1), id="same")
        rig.runner.execute("same")
    assert ran == [1]


def test_runs_that_share_a_key_take_turns(rig):
    order = []

    def handler(ctx):
        ctx.step("begin", order.append, f"begin {ctx.run.id}")
        ctx.sleep_until(ctx.now() + 0.02)
        ctx.step("end", order.append, f"end {ctx.run.id}")

    rig.start(handler, id="a", key="k")
    rig.ended(rig.start(handler, id="b", key="k"))
    assert order == ["begin a", "end a", "begin b", "end b"]


def test_a_future_run_neither_starts_early_nor_holds_up_its_key(rig):
    later = rig.start(lambda ctx: None, at=time.time() + 3600, key="k")
    assert rig.ended(rig.start(lambda ctx: None, key="k")).status == "completed"
    rig.runner.execute(later)
    assert rig.engine.get(later).status == "waiting"


def test_waits_get_each_matching_event_once_even_if_it_came_first(rig):
    rig.engine.emit("number", 100)
    id = rig.start(lambda ctx: [ctx.wait("number", match=lambda number: number % 2 == 0) for _ in range(2)])
    rig.engine.emit("number", 2)
    rig.engine.emit("number", 3)
    rig.settle()
    assert rig.engine.get(id).status == "waiting"
    rig.engine.emit("number", 4)
    assert rig.ended(id).result == [2, 4]


def test_a_wait_ends_at_its_deadline(rig):
    assert rig.ended(rig.start(lambda ctx: [ctx.wait("never", ctx.now() + 0.05)])).result == [None]


@pytest.mark.parametrize(("child_sleeps", "passes"), [(False, 1), (True, 2)])
def test_a_child_joined_here_spares_its_parent_a_replay_unless_it_waits(rig, child_sleeps, passes):
    entered, effects = [], []

    def child(ctx):
        ctx.step("effect", effects.append, 1, effect=True)
        ctx.sleep_until(ctx.now() + 0.05 * child_sleeps)
        return "done"

    def parent(ctx):
        entered.append(1)
        return ctx.join(ctx.spawn(CHILD, None, child=True), here=True).result

    rig.handle(CHILD, child)
    assert rig.ended(rig.start(parent)).result == "done"
    assert (len(entered), effects) == (passes, [1])


def test_a_failure_is_an_event_that_spawns_subscribers(rig):
    rig.handle(CHILD, lambda ctx: ctx.run.input)
    with rig.engine.batch() as tx:
        tx.subscribe("run.failed", "listener", CHILD, "mine")
    failed = rig.ended(rig.start(lambda ctx: 1 / 0))
    (heard,) = rig.engine.runs(kind="child")
    assert heard.cause == failed.id
    data = {"run": failed.id, "kind": "work", "error": "ZeroDivisionError: division by zero"}
    assert heard.result == {"event": "run.failed", "input": "mine", "data": data}


def test_cancelling_reaches_children_and_superseding_does_not(rig):
    rig.handle(CHILD, lambda ctx: ctx.wait("never"))
    parents = [rig.start(lambda ctx: ctx.join(ctx.spawn(CHILD, None, child=True)), key=key) for key in "ab"]
    rig.settle()
    rig.engine.cancel(parents[0])
    with rig.engine.batch() as tx:
        tx.supersede("b", WORK)
    statuses = [(rig.engine.get(id).status, rig.engine.runs(cause=id)[0].status) for id in parents]
    assert statuses == [("cancelled", "cancelled"), ("superseded", "waiting")]


def test_superseding_waits_for_the_outcome_of_an_effect(rig):
    def effect():
        with rig.engine.batch() as tx:
            tx.supersede("k", WORK)
        return "kept"

    id = rig.start(lambda ctx: [ctx.step("effect", effect, effect=True), ctx.step("next", int)], key="k")
    assert rig.ended(id).status == "superseded"
    assert [step.value for step in rig.engine.steps(id)] == ["kept"]


def test_a_run_waits_for_room_on_a_full_disk(rig):
    errors = [OSError(errno.ENOSPC, "No space left on device")]

    def save():
        if errors:
            raise errors.pop()
        return "saved"

    assert rig.ended(rig.start(lambda ctx: ctx.step("save", save))).result == "saved"


def test_a_passing_error_is_never_checkpointed_and_its_retries_are_bounded(rig):
    outcomes = [Retry("busy", after=0)] * 3

    def flaky():
        if outcomes:
            raise outcomes.pop()
        return "fine"

    id = rig.start(lambda ctx: ctx.step("call", flaky))
    assert rig.ended(id).error == "busy (tried 3 times)"
    assert rig.engine.steps(id) == []
    rig.engine.retry(id)
    assert rig.ended(id).result == "fine"
    with pytest.raises(UserError, match="completed"):
        rig.engine.retry(id)


def test_recoveries_are_capped(rig):
    def crash(ctx):
        raise Crash

    run = rig.ended(rig.start(crash))
    assert (run.status, run.recoveries) == ("failed", 6)


def test_a_process_that_lost_its_lease_can_commit_nothing(rig):
    paused, resume = threading.Event(), threading.Event()

    def body(ctx):
        ctx.tx.redis("RPUSH", "writers", threading.current_thread().name)
        if not paused.is_set():
            paused.set()
            resume.wait()

    id = rig.start(lambda ctx: ctx.step("write", body, ctx))
    slow = Runner(rig.engine, "slow", lease=0.05)
    thread = threading.Thread(target=slow.execute, args=[id], name="slow")
    thread.start()
    paused.wait()
    assert rig.ended(id).recoveries == 1
    resume.set()
    thread.join()
    assert rig.engine.redis.lrange("writers", 0, -1) == [threading.current_thread().name]


def test_a_run_of_another_version_is_not_misread(rig):
    id = rig.start(lambda ctx: [ctx.step("first", int), ctx.wait("go")])
    rig.settle()
    rig.handle(Kind("work", object, object, version=2), lambda ctx: None)
    rig.engine.emit("go")
    assert "version 1" in rig.ended(id).error


def test_expired_runs_leave_nothing_behind(rig):
    rig.handle(CHILD, lambda ctx: ctx.step("one", int))
    rig.ended(
        rig.start(lambda ctx: ctx.join(ctx.spawn(CHILD, None, child=True)).id, key="k", conversation="c", group="g")
    )
    rig.engine.sweep(seconds=3600, most=1)
    assert len(rig.engine.runs()) == 1
    rig.engine.sweep(seconds=0, most=100)
    assert {key for key in rig.engine.redis.scan_iter() if rig.engine.redis.ttl(key) < 0} == {"events", "clock"}
