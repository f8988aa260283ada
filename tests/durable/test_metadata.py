"""Metadata, savepoints and the readers of a run's state."""

import re

import pytest

from agentd.durable.engine import SCRIPT
from agentd.durable.records import ENGINE_FIELDS
from tests.support.rig import WORK, Rig


def test_metadata_outlasts_a_wait_and_holds_none_of_the_engines_fields(redis):
    rig = Rig(redis)

    def work(ctx):
        ctx.step("label", lambda: ctx.tx.set_metadata(ctx.run.id, colour="red", shape="round"))
        ctx.wait("go", until=4e9)
        return ctx.metadata

    id = rig.start(work, key="line", group="group", subject="subject")
    rig.settle()
    assert (rig.engine.due(id), rig.engine.due_by(4e9)) == (4e9, {id})
    assert rig.engine.has_step(id, "label") and not rig.engine.has_step(id, "wait go")
    with rig.engine.batch() as tx:
        tx.set_metadata(id, shape=None)
        tx.set_metadata("unknown", colour="blue")
        with pytest.raises(ValueError, match="status"):
            tx.set_metadata(id, status="completed")
        tx.emit("go")
    assert rig.ended(id).result == rig.engine.metadata(id) == {"colour": "red"}
    assert rig.engine.metadata_values(WORK, "colour") == {"red"}
    assert rig.engine.get("unknown") is rig.engine.due(id) is None


def test_every_field_that_the_script_reads_is_reserved():
    read = re.findall(r"'(\w+)'", "".join(re.findall(r"\bget\(\w+, ([^)]*)\)", SCRIPT)))
    assert read and set(read) <= ENGINE_FIELDS


def test_a_savepoint_runs_once_however_often_it_is_asked_for(redis):
    rig, numbers = Rig(redis), iter(range(9))
    id = rig.start(lambda ctx: [ctx.savepoint("a", next, numbers), ctx.savepoint("a", next, numbers), ctx.saved()])
    assert rig.ended(id).result == [0, 0, {"a": 0}]


def test_a_held_run_that_leaves_its_line_lets_the_next_one_go_first(redis):
    rig = Rig(redis)
    first, second = (rig.start(lambda ctx: None, key="line", group="group") for _ in range(2))
    with rig.engine.batch() as tx:
        tx.hold(first)
        tx.leave_line(first)
        tx.leave_group(first)
    assert rig.ended(second).status == "completed" and not rig.engine.members("group")
    rig.engine.retry(first)
    assert rig.ended(first).status == "completed"


def test_runs_are_listed_by_several_filters_however_many_match_only_one(redis):
    engine = Rig(redis).engine
    oldest = engine.spawn(WORK, None, conversation="a", subject="b")
    with engine.batch() as tx:
        for _ in range(600):
            tx.spawn(WORK, None, conversation="a")
            tx.spawn(WORK, None, subject="b")
    assert [run.id for run in engine.runs(kind="work", conversation="a", subject="b")] == [oldest]
    assert not engine.runs(conversation="a", subject="b", status="failed")
