"""Raising the version of a kind of run."""

from agentd.durable import Handler, Kind
from agentd.durable.schedules import SLOT, Schedules, Timetable, fire
from tests.support.rig import Rig

OLD = Kind("greet", object, object)
NEW = Kind("greet", object, object, version=2, upgrade=lambda stored: {"name": stored["input"]})


def test_schedules_subscriptions_and_runs_without_a_checkpoint_go_on_under_the_new_version(redis):
    rig = Rig(redis)
    engine = rig.engine
    with engine.batch() as tx:
        Schedules(engine).set(tx, "hourly", Timetable(every=3600), OLD, "slot")
        tx.subscribe("bell", "door", OLD, "event")
        tx.spawn(OLD, {"input": "queued"})

    def greet(ctx, input):
        ctx.step("first", str)
        ctx.wait("go")
        return input["name"]

    engine.handlers |= {SLOT.name: Handler(SLOT, fire), NEW.name: Handler(NEW, greet)}
    engine.query("ZADD", "due", 0, engine.runs(kind="slot")[0].id)
    engine.emit("bell")
    rig.settle()
    engine.emit("go")
    rig.settle()
    runs = engine.runs(kind="greet")
    assert {(run.result, run.version) for run in runs} == {("slot", 2), ("event", 2), ("queued", 2)}
    assert Schedules(engine).next("hourly")


def test_a_run_with_checkpoints_of_another_version_fails_and_is_not_misread(redis):
    rig = Rig(redis)
    id = rig.start(lambda ctx: (ctx.step("first", str), ctx.wait("go")), OLD)
    rig.settle()
    rig.handle(NEW, lambda ctx: "misread")
    rig.engine.emit("go")
    assert "of version 1" in rig.ended(id).error
