import os
import random
import shutil
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from agentd.durable import new_id
from agentd.loop.feature import Undoable
from agentd.loop.intake import Incoming, receive
from agentd.safety.boundary import Boundary
from agentd.storage.erasure import Erasure
from agentd.storage.locks import edit_lock
from agentd.workbench.undo import recorder, service
from agentd.workbench.undo.models import Turn
from tests.support.functions import source_of
from tests.support.inline import Inline
from tests.support.scripted.goal import Scene, claiming
from tests.support.scripted.model import call, say


def tree(folder):
    found = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        content = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(folder))] = stat.filemode(mode), content
    return found


def git(folder, *arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "src").mkdir(parents=True)
    (folder / "src/a.txt").write_text("one")
    (folder / "b.txt").write_text("two")
    return folder


@pytest.fixture
def w(world, project):
    return world(folders=[project])


def act(w, *calls, chat="main"):
    request = f"Do {new_id()}"
    w.model.script(request, *calls, say("Done."))
    return w.ask(request, chat)


def bash(w, folder, command):
    return act(w, call("bash", command=f"cd {folder} && {command}"))


def working(w, project, chat="main"):
    """As a command of a turn that is still going on."""
    with w.app.engine.batch() as tx:
        id = w.app.chats.wake(tx, chat, "Work.")
    area = recorder.area_of(Boundary.around(w.home, [project]))
    return w.app.undo.recorder.recording(Turn(id=id, chat=chat, title="Work"), area, None)


def test_a_deleted_repository_comes_back_whole_and_the_model_is_told(w, project):
    git(project, "init")
    git(project, "config", "core.pager", "less")
    (project / ".gitignore").write_text("*.bin")
    (project / "large.bin").write_bytes(os.urandom(9_000_000))
    git(project, "add", ".")
    git(project, "commit", "-m", "First")
    before = tree(project)
    bash(w, project, "rm -rf .git .gitignore *")
    assert not tree(project)
    assert f"`{project}/large.bin`" in w.send("/undo")
    assert tree(project) == before
    act(w)
    assert "The owner undid" in str(vars(w.last))


def test_write_says_what_it_replaced_and_a_redelivered_undo_acts_once(w, project):
    for text in ("first", "second"):
        act(w, call("write", path=str(project / "b.txt"), content=text))
    assert "replaced an existing file of 5 bytes" in w.last.last
    for _ in range(2):
        receive(w.app, Incoming("main", "/undo", id="same"))
    assert (project / "b.txt").read_text() == "first"
    w.send("/undo")
    assert (project / "b.txt").read_text() == "two"


def test_what_the_owner_changed_is_left_and_named(w, project):
    bash(w, project, "true")
    (project / "src/a.txt").write_text("the owner's, before")
    bash(w, project, "echo x | tee src/a.txt b.txt; mkdir -p new node_modules/x")
    (project / "b.txt").write_text("the owner's, after")
    (project / "new/mine").touch()
    assert f"(it has changed since): `{project}/b.txt`" in w.send("/undo")
    assert (project / "src/a.txt").read_text() == "the owner's, before"
    assert (project / "b.txt").read_text() == "the owner's, after"
    assert (project / "new/mine").exists()
    assert not (project / "node_modules").exists()


@pytest.mark.parametrize("later", [("commit", "--allow-empty", "-m", "Mine"), ("branch", "mine")])
def test_a_repository_that_the_owner_went_on_with_stays_sound(w, project, later):
    git(project, "init")
    git(project, "commit", "--allow-empty", "-m", "First")
    with working(w, project):
        git(project, "add", ".")
        git(project, "commit", "-m", "Fix")
    bash(w, project, "true")
    git(project, *later)
    w.app.undo.undo()
    assert "Fix" in git(project, "log", "--all")
    git(project, "fsck")


def test_a_function_s_run_can_be_undone(w, project):
    source = source_of("tidy", f"os.remove({str(project / 'b.txt')!r})")
    act(w, call("write", path="functions/tidy.py", content=source), call("run_function", name="tidy"))
    assert not (project / "b.txt").exists()
    assert "function: tidy" in w.send("/undo")
    assert (project / "b.txt").read_text() == "two"
    w.send("/undo")
    assert not (w.home.workspace / "functions/tidy.py").exists()


def test_a_sub_agent_s_changes_go_with_its_parent_s_turn(w, project):
    before = tree(project)
    w.model.script(task := f"Errand {new_id()}", call("bash", command=f"rm -r {project}/src"), say("Removed."))
    act(w, call("write", path=str(project / "b.txt"), content="new"), call("delegate", task=task))
    assert list(tree(project)) == ["b.txt"] and len(w.app.undo.turns()) == 1
    w.send("/undo")
    assert tree(project) == before


def test_each_turn_of_a_goal_is_undone_in_the_goal_s_own_folder(world, project):
    w, states = world(), [tree(project)]

    def work(request):
        states.append(tree(project))
        return claiming(call("bash", command="rm b.txt || rm -r src"))

    scene = Scene(Inline(w), work)
    scene.set(f"dir: {project}", "check: test ! -e src")
    scene.reaches("complete")
    assert not tree(project) and len(states) == 3
    for state in (states[2], states[0]):
        w.send("/undo", scene.name)
        assert tree(project) == state


def test_a_turn_and_its_copies_expire(w, project):
    store, old = w.app.undo.store, os.urandom(100_000)
    (project / "old").write_bytes(old)
    for name in ("old", "b.txt"):
        with working(w, project):
            (project / name).unlink()
    recent, expired = w.app.undo.turns()
    with store.locked():
        for turn, days in ((recent, 6.9), (expired, 7.1)):
            store.save_turn(store.turn(turn.id).model_copy(update={"at": time.time() - days * 86400}))
    w.app.undo.prune()
    assert [turn.id for turn in w.app.undo.turns()] == [recent.id]
    assert store.path.stat().st_size < len(old)
    w.send("/undo")
    assert (project / "b.txt").read_text() == "two" and "nothing to undo" in w.send("/undo")


@pytest.mark.parametrize("moment", ["opening", "start"])
def test_a_folder_is_copied_and_watched_before_the_first_command(world, project, monkeypatch, moment):
    w, before = world(folders=[project] if moment == "start" else []), tree(project)
    if moment == "opening":
        w.send(f"/allow {project}")
        w.rig.settle()
    else:
        next(each for each in w.app.features.daemons if each.run == w.app.undo.prepare and each.role == "worker").run()
    with monkeypatch.context() as patch:
        patch.setattr(recorder.Scanner, "look_into", None)  # the command finds nothing left to walk
        with working(w, project):
            (project / "src/a.txt").write_text("the command's")
    w.app.undo.undo()
    assert tree(project) == before


def test_a_turn_that_changes_nothing_stores_nothing(w):
    act(w, call("read", path="MEMORY.md"))
    assert not w.app.undo.store.path.exists()
    assert "nothing to undo" in w.send("/undo")


def test_no_symlink_is_followed(w, project, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with working(w, project):
        (project / "src/a.txt").unlink()
    (project / "src").rmdir()
    (project / "src").symlink_to(elsewhere)
    assert str(project / "src/a.txt") in w.app.undo.undo().left
    assert not tree(elsewhere)


def test_other_chats_work_is_not_taken_back(w, project):
    with working(w, project, "one"):
        (project / "b.txt").unlink()
        with working(w, project, "two"):
            (project / "either").touch()
    with working(w, project, "two"):
        (project / "src/a.txt").unlink()
    report = w.app.undo.undo(chat="one")
    assert (report.restored, list(report.held)) == ([str(project / "b.txt")], [str(project / "either")])
    assert not (project / "src/a.txt").exists()
    assert w.app.undo.undo(report.turn.id, everything=True).removed == [str(project / "either")]


def test_a_later_note_is_not_blamed_on_a_server_that_outlasted_its_turn(w, project):
    w.model.script("Work.", "Started.")
    with working(w, project):
        (project / "server.py").touch()
        w.rig.settle()
        act(w, call("remember", note="The bike is red."), chat="other")
        (project / "server.log").touch()
    assert list(w.app.undo.undo(chat="main").held) == [str(project / "server.log")]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_changes_of_a_killed_process_can_be_undone(w, project):
    before, recording = tree(project), working(w, project)
    if not (pid := os.fork()):
        try:
            recording.__enter__()
            shutil.rmtree(project / "src")
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    assert tree(project) != before
    w.app.undo.undo()
    assert tree(project) == before


def test_secrets_and_notes_come_back_only_when_asked_for_and_never_once_forgotten(w, project):
    w.app.secrets.set("TOKEN", "tok-1234567890abcdef")
    files = {project / ".env": "T=tok-1234567890abcdef", w.home.workspace / "USER.md": "Likes tea"}
    files[project / "diary"] = "The code is heliotrope"
    for path, text in files.items():
        path.write_text(text)
    with working(w, project):
        for path in files:
            path.write_text("")
    w.app.features.erase(Erasure("heliotrope"))
    assert not any(b"heliotrope" in file.read_bytes() for file in w.app.undo.store.folder.iterdir())
    report = w.app.undo.undo()
    assert (len(report.held), report.restored) == (2, [])
    w.send(f"/undo {report.turn.id} all")
    assert [path.read_text() for path in files] == [*list(files.values())[:2], ""]


def test_an_edit_through_a_hard_link_from_outside_is_not_taken_back(w, project, tmp_path):
    (outside := tmp_path / "linked.txt").hardlink_to(project / "b.txt")
    for number in range(3):
        with working(w, project):
            pass
        outside.write_text(f"the owner's {number}")
    with working(w, project):
        (project / "b.txt").write_text("the command's")
    w.app.undo.undo()
    assert (project / "b.txt").read_text() == "the owner's 2"


def test_a_search_for_a_forgotten_text_lets_other_work_in_and_misses_nothing(w, project):
    for number in range(5):
        (project / f"page{number}").write_text(f"Heliotrope {number}")
    store, roots = w.app.undo.store, []

    def meanwhile():
        with store.locked():
            roots.append(store.roots())

    with working(w, project):
        meanwhile()
    store.slice_seconds, store.give_way = 0, meanwhile
    w.app.features.erase(Erasure("found nowhere"))
    assert len(roots) > 5 and roots[-1] == roots[0]  # so no folder is walked again
    w.app.features.erase(Erasure("heliotrope"))
    assert not any(b"Heliotrope" in file.read_bytes() for file in store.folder.iterdir())


def test_an_autorun_file_comes_back_only_through_accept(w, project):
    (project / ".envrc").write_text("echo hello")
    with working(w, project):
        (project / ".envrc").unlink()
    assert "/accept" in w.send("/undo")
    assert not (project / ".envrc").exists()


def test_a_folder_too_large_says_so_and_writing_there_asks(world, project):
    w = world(undo={"max_mb": 2})
    (project / "film").write_bytes(bytes(1_500_000))
    assert "Undo does not cover" in w.send(f"/allow {project}")
    act(w, call("bash", command=f"rm {project.parent}/pro*/film"))
    assert (project / "film").exists()
    w.model.script("Tidy", call("bash", command=f"rm {project}/film"), say("Done."))
    w.send("Tidy")
    w.rig.settle()
    (question,) = w.app.policy.approvals.pending()
    assert "too large for undo" in question.text
    w.ask(f"/approve {question.id}")
    assert not (project / "film").exists()


def test_the_questions_end_as_soon_as_the_large_file_is_gone(world, project):
    w = world(undo={"max_mb": 2})
    (project / "film").write_bytes(bytes(1_500_000))
    assert "Undo does not cover" in w.send(f"/allow {project}")
    (project / "film").unlink()
    area = recorder.area_of(Boundary.around(w.home, [project]))
    assert not w.app.undo.refusals(area)


def test_an_undo_that_waits_for_an_edit_does_not_block_it(w, project, monkeypatch):
    act(w, call("write", path=str(project / "b.txt"), content="changed"))
    is_waiting, area = threading.Event(), recorder.area_of(Boundary.around(w.home, [project]))
    monkeypatch.setattr(service, "edit_lock", lambda home: is_waiting.set() or edit_lock(home))
    with ThreadPoolExecutor() as pool, edit_lock(w.home):
        undoing = pool.submit(w.app.undo.undo)
        assert is_waiting.wait(10)
        pool.submit(w.app.undo.refusals, area).result(10)  # which an edit asks for while it holds its lock
    assert undoing.result().restored == [str(project / "b.txt")]


def test_the_store_drops_the_oldest_turns_to_stay_within_its_size(world, project):
    w = world(folders=[project], undo={"max_mb": 2})
    for _ in range(12):
        previous = tree(project)
        with working(w, project):
            (project / "data").write_bytes(os.urandom(400_000))
    assert w.app.undo.store.path.stat().st_size < 2_100_000
    assert len(w.app.undo.turns()) < 6
    w.app.undo.undo()
    assert tree(project) == previous


def test_a_feature_can_record_a_change_of_its_own(w):
    undone = []
    w.app.features.undoers["diary"] = lambda action: undone.append(action.data)
    w.app.undo.record(Turn(id="t1", chat="main", title="Plan"), Undoable("diary", "added Dentist", {"id": 7}))
    assert "added Dentist" in w.send("/undo")
    w.send("/undo t1")
    assert undone == [{"id": 7}]


def edit_at_random(rng, project):
    def anywhere():
        folders = [project, *(path for path in sorted(project.rglob("*")) if path.is_dir() and not path.is_symlink())]
        return rng.choice(folders) / rng.choice(["a", "b", "a b", "a.txt", "\u00e9\n", os.fsdecode(b"\xff")])

    for _ in range(25):
        path, other = anywhere(), anywhere()
        edits = [path.unlink, path.mkdir, lambda: shutil.rmtree(path), lambda: path.rename(other)]  # noqa: B023
        edits += [path.mkdir, lambda: path.symlink_to("/nowhere/x"), lambda: path.chmod(rng.choice([0o700, 0o755]))]  # noqa: B023
        edits += [lambda: path.write_bytes(rng.randbytes(rng.randrange(3)))] * 4  # noqa: B023
        with suppress(OSError):
            rng.choice(edits)()


@pytest.mark.parametrize("seed", range(3))
def test_undo_restores_any_tree_exactly_and_so_does_its_undo(w, project, seed):
    rng = random.Random(seed)
    for _ in range(8):
        edit_at_random(rng, project)  # the owner
        before = tree(project)
        with working(w, project):
            edit_at_random(rng, project)
        after = tree(project)
        report = w.app.undo.undo()
        assert (tree(project), report.left, report.held) == (before, {}, {})
        w.app.undo.undo(report.id)
        assert tree(project) == after


def test_a_first_copy_lets_other_work_in_and_misses_nothing_that_changed_meanwhile(w, project):
    store, copied = w.app.undo.store, []

    def meanwhile():
        with store.locked():  # this would never return if the copy still held the store
            copied.append([bool(store.version(str(project / name))) for name in ("b.txt", "src/a.txt")])
        if copied[-1] == [True, False]:
            (project / "b.txt").write_text("the owner's")

    w.app.undo.store.slice_seconds, w.app.undo.store.give_way = 0, meanwhile
    with working(w, project):
        assert [True, False] in copied
        before = tree(project)
        shutil.rmtree(project / "src")
        (project / "b.txt").write_text("the command's")
    w.app.undo.undo()
    assert tree(project) == before and (project / "b.txt").read_text() == "the owner's"


def test_a_full_store_is_reported_as_a_full_disk(w):
    store = w.app.undo.store
    with pytest.raises(OSError, match="No space left"), store.locked():
        store.db.executescript("PRAGMA max_page_count = 1; INSERT INTO chunks VALUES ('a', zeroblob(1000000))")


def test_a_function_waits_when_undo_finds_no_room(w, project, monkeypatch):
    act(w, call("write", path="functions/tidy.py", content=source_of("tidy", "return 'all ' + 'tidy'")))
    catch_up, full = w.app.undo.recorder.catch_up, [[str(project)]]

    def full_once(area=None, paths=None, **options):
        return full.pop() if full and paths == [] else catch_up(area, paths or (), **options)

    monkeypatch.setattr(w.app.undo.recorder, "catch_up", full_once)
    act(w, call("run_function", name="tidy"))
    assert not full and "all tidy" in w.last.text
