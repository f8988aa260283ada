import os

from agentd.sidecar import packages, sweeping
from agentd.sidecar.versions import Version
from tests.support.functions import Bench, source_of
from tests.support.inline import Inline


def test_a_sweep_takes_old_versions_and_packages_but_none_that_a_run_or_a_rollback_needs(world):
    bench = Bench(Inline(world()))
    versions, home = bench.functions.versions, bench.daemon.home
    name = bench.define("ctx.wait_for('go')\nreturn 'first'")
    run, first = bench.start(name), bench.store.find(name).version
    bench.until(lambda: bench.engine.get(run).status == "waiting")
    bench.save(f"{name}.py", source_of(name, "return 'live'"))
    live = bench.store.find(name).version
    for id in (first, live):
        os.utime(versions.path(id), (1, 1))

    def stored(file, package, used):
        versions.store(version := Version(file, {file: f'# /// script\n# dependencies = ["{package}"]\n# ///\n'}))
        (folder := packages.folder_of(home, [package])).mkdir(parents=True)
        for path in (versions.path(version.id), folder) if used else ():
            os.utime(path, (used, used))
        return version.id, folder

    earlier = [stored(f"{name}.py", f"package{number}", used=100 + number) for number in range(5)]
    stored("deleted.py", "abandoned", used=200)
    kept = dict([*earlier[2:], stored("new.py", "arriving", used=None)])

    sweeping.sweep(bench.store, versions)
    assert set(versions.last_used()) == {first, live, *kept}
    assert set(home.local.glob("packages/*/")) == set(kept.values())
    bench.engine.emit("function:go", {"data": 1})
    assert bench.until(lambda: bench.engine.get(run).result) == "first"
