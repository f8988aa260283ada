"""What undo adds to a command, in folders of 10, 10,000 and 100,000 files."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from agentd.safety.boundary import Boundary
from agentd.workbench.undo.models import Turn
from agentd.workbench.undo.recorder import area_of
from agentd.workbench.undo.watcher import watcher_of
from benchmarks.measure import report
from tests.support.scripted.model import ScriptedModel
from tests.support.world import World, bare_redis


def milliseconds(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def fill(project, count):
    for number in range(count):
        (folder := project / str(number // 50)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(f"{number:10}" * 200)


def measure(world, project, count):
    fill(project, count)
    undo, area = world.app.undo, area_of(Boundary.around(world.home, [project]))
    with world.app.engine.batch() as tx:
        turn = Turn(id=world.app.chats.wake(tx, "main", "Work."), chat="main", title="Work")

    def command(work=lambda: None):
        with undo.recorder.recording(turn, area, None):
            work()

    name = f"undo, {count:,} files of 2 kB"
    report(f"{name}: the copy, once it is opened", milliseconds(undo.prepare), "ms")
    report(f"{name}: the store", undo.store.used() / 1e6, "MB")
    report(f"{name}: the first command", milliseconds(command), "ms", 50)
    report(
        f"{name}: a command that changes nothing", statistics.median(milliseconds(command) for _ in range(50)), "ms", 50
    )
    watcher_of.cache_clear()
    report(f"{name}: the walk when the worker starts", milliseconds(undo.prepare), "ms")
    report(f"{name}: the first command after that", milliseconds(command), "ms", 50)
    edits = (milliseconds(lambda: command(lambda: (project / "new").write_text(str(time.time())))) for _ in range(20))
    report(f"{name}: a command that changes one", statistics.median(edits), "ms")
    command(lambda: shutil.rmtree(project))
    report(f"{name}: restoring them all", milliseconds(undo.undo), "ms")
    assert sum(1 for _ in project.rglob("*.txt")) == count


def main(counts=(10, 10_000, 100_000)):
    with tempfile.TemporaryDirectory() as scratch, bare_redis(Path(scratch)) as redis, ScriptedModel() as model:
        for count in counts:
            project = Path(scratch) / str(count)
            measure(World(redis, Path(scratch), model, folders=[project]), project, count)


if __name__ == "__main__":
    main()
