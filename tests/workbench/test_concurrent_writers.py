"""Writers that meet at one file or one record."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentd.durable.signals import Interrupted
from agentd.service import build
from agentd.sidecar.journal import Journal
from agentd.storage.home import Home
from tests.support.harness import until
from tests.support.rig import Rig
from tests.support.scripted.model import call


def edit(path, number):
    return call("edit", path=str(path), old=f"line {number} old", new=f"line {number} new")


def lines(count, state):
    return "".join(f"line {number} {state}\n" for number in range(count))


@pytest.mark.parametrize("folder", ["", "memory"])
def test_edits_of_one_file_from_eight_chats_all_land(daemon, chat, folder):
    (file := daemon.workspace / folder / f"{chat}.txt").parent.mkdir(exist_ok=True)
    padding = "." * 500_000  # so that a save takes long enough to meet another
    file.write_text(lines(8, "old") + padding)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda number: daemon.use(edit(file, number)), range(8)))
    assert all(result.text.startswith("Saved") for result in results)
    assert file.read_text().removesuffix(padding) == lines(8, "new")
    file.unlink()


def test_an_edit_waits_for_the_memory_and_the_console_in_another_process(daemon, chat):

    (file := daemon.workspace / f"{chat}.txt").write_text(lines(2, "old"))
    with ThreadPoolExecutor(1) as pool:
        with daemon.app.memory.logs.lock():
            before = file.read_text()
            editing = pool.submit(daemon.use, edit(file, 0), chat)
            engine = daemon.app.engine
            until(lambda: any(not s.done for run in engine.runs(conversation=chat) for s in engine.steps(run.id)))
            file.write_text(before.replace("1 old", "1 new"))
        editing.result()
    assert file.read_text() == lines(2, "new")


def test_settings_saved_by_several_processes_all_land(tmp_path):
    changes = {"max_steps": 7, "timezone": "Asia/Tokyo", "runs.threads": 3, "http.port": 1234, "functions.threads": 5}
    home, forking = Home(tmp_path), multiprocessing.get_context("fork")
    together = forking.Barrier(len(changes))

    def save(key):
        together.wait()
        build.save_settings(home, {key: changes[key]})

    processes = [forking.Process(target=save, args=[key]) for key in changes]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert home.config.read_text().count(" = ") == len(changes)


def test_a_sidecar_that_lost_its_lease_cannot_write_to_the_journal(redis):
    rig, refused = Rig(redis), []

    def stale(ctx):
        journal = Journal(ctx)
        journal.save(awaiting="in time")
        rig.engine.release("one", crashed=True)
        try:
            journal.save(awaiting="too late")
        except Interrupted:
            refused.append(True)

    rig.runner.execute(id := rig.start(stale))
    assert refused
    assert redis.hget(f"run:{id}", "awaiting") == "in time"
