"""The trail of changes to functions, skills and memory."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.errors import UserError
from agentd.safety import history as module
from agentd.safety.history import History
from agentd.storage.home import Home
from tests.support.harness import until
from tests.support.scripted.model import call


def make(root):
    (home := Home(root.resolve())).create()
    (history := History(home)).settle()
    return history


@pytest.fixture
def history(tmp_path):
    return make(tmp_path / "home")


def put(history, name, text):
    (file := history.home.workspace / name).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def git(home, *arguments):
    """Reads the repository without recording anything, as `History.log` would."""
    command = ["git", "--git-dir", home.root / "history", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout


def runs(history, path):
    return [revision.run for revision in history.log(path)]


def test_each_change_is_one_commit_that_names_its_run(history):
    for run, text in (("run-1", "one\n"), ("run-2", "two\n"), ("run-3", "two\n")):
        history.commit("Save\nit", run, [put(history, "functions/f.py", text)])
    newest, oldest = history.log("functions/f.py")
    assert (newest.message, newest.run, oldest.run) == ("Save it", "run-2", "run-1")
    assert history.show(oldest.id, "functions/f.py") == "one\n"
    assert "-one\n+two\n" in history.diff(newest.id, "functions/f.py")


def test_only_standing_files_are_tracked(history):
    for name in ("notes.txt", "functions/__pycache__/f.pyc", "USER.md", "memory/2027-01-01.md"):
        put(history, name, "x")
    history.commit("All", "run")
    assert git(history.home, "show", "--name-only", "--format=").split() == ["USER.md", "memory/2027-01-01.md"]
    with pytest.raises(UserError, match="has no history"):
        history.log("skills/../../config.toml")


def test_a_rollback_keeps_the_unrecorded_edit_that_it_replaces(history):
    history.commit("Distil", "run", [file := put(history, "MEMORY.md", "good")])
    file.write_text("by hand")
    history.restore("MEMORY.md")
    assert file.read_text() == "good"
    history.restore("MEMORY.md")
    assert file.read_text() == "by hand"


def test_a_folder_comes_back_whole_after_a_change_or_a_removal(history):
    (script := put(history, "skills/a/scripts/go", "old")).chmod(0o755)
    history.settle()
    script.write_text("new")
    extra = put(history, "skills/a/extra", "x")
    history.restore("skills/a")
    assert not extra.exists()
    shutil.rmtree(extra.parent)
    history.restore("skills/a")
    assert script.read_text() == "old"
    assert os.access(script, os.X_OK)


@pytest.mark.parametrize(("revision", "part"), [(None, "no earlier"), ("--all", "no version"), ("abcd", "no version")])
def test_a_rollback_to_nothing_changes_nothing(history, revision, part):
    file = put(history, "functions/f.py", "only")
    with pytest.raises(UserError, match=part):
        history.restore(file, revision)
    assert file.read_text() == "only"


def test_git_settings_around_it_neither_run_code_nor_hide_a_change(history, tmp_path, monkeypatch):
    (hook := put(history, "hooks/reference-transaction", f"#!/bin/sh\ntouch {tmp_path}/ran\n")).chmod(0o755)
    config = f'[core]\nhooksPath = {hook.parent}\nfsmonitor = {hook}\n[filter "x"]\nclean = {hook}\n'
    (tmp_path / ".gitconfig").write_text(config)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    for folder in (".", "skills/a"):
        subprocess.run(["git", "init", "--quiet", history.home.workspace / folder], check=True)
        put(history, f"{folder}/.git/config", config)
        put(history, f"{folder}/.gitignore", "*\n")
        put(history, f"{folder}/.gitattributes", "* filter=x -diff\n")
    (tmp_path / "ran").unlink(missing_ok=True)
    file = put(history, "skills/a/SKILL.md", "visible\n")
    assert "+visible" in history.diff(history.log(file)[0].id, file)
    assert not (tmp_path / "ran").exists()


def test_links_lead_nowhere_in_either_direction(history, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "SKILL.md").write_text("private words")
    file = put(history, "skills/a/SKILL.md", "mine")
    first = history.log(file)[0].id
    shutil.rmtree(file.parent)
    file.parent.symlink_to(outside)
    (history.home.workspace / "USER.md").symlink_to(outside / "SKILL.md")
    os.mkfifo(history.home.workspace / "skills/pipe")
    history.commit("Save", "run", [file])
    history.settle()
    assert "private words" not in git(history.home, "log", "--patch")
    assert f"a link to {outside}" in git(history.home, "log", "--patch")
    with pytest.raises((UserError, OSError)):
        history.restore(file, first)
    history.restore(file.parent, first)
    assert (file.read_text(), (outside / "SKILL.md").read_text()) == ("mine", "private words")


def test_a_file_too_large_to_keep_is_noted_and_never_overwritten_by_the_note(history, monkeypatch):
    monkeypatch.setattr(module, "MAX_KEPT_BYTES", 1000)
    file = put(history, "skills/a/data", "x" * 1001)
    assert "1,001 bytes" in history.show(history.log(file)[0].id, file)
    file.write_text("small")
    with pytest.raises(UserError, match="no copy"):
        history.restore(file)


def let_the_file_clock_advance(history):
    later, probe = time.time() + 2 * module.CLOCK_TICK, history.home.root / "probe"
    until(lambda: probe.touch() or probe.stat().st_ctime > later)


def test_a_claim_covers_only_what_changed_while_it_stood(history):
    put(history, "functions/gone.py", "x")
    moved = put(history, "draft/SKILL.md", "x").parent
    let_the_file_clock_advance(history)
    history.settle()
    put(history, "skills/before.md", "x")
    let_the_file_clock_advance(history)
    with history.claim("run", "Command"):
        (history.home.workspace / "functions/gone.py").unlink()
        moved.rename(history.home.workspace / "skills/moved")
    let_the_file_clock_advance(history)
    put(history, "skills/after.md", "x")
    assert runs(history, "functions/gone.py") == ["run", None]
    assert [runs(history, f"skills/{name}") for name in ("before.md", "moved", "after.md")] == [[None], ["run"], [None]]
    history.settle()
    assert not list(history.claims.iterdir())


def test_a_kill_leaves_neither_a_lock_nor_a_nameless_change(history):
    killed = """
import os
from agentd.storage.home import Home
from agentd.safety.history import History
history = History(Home.find())
with history.claim("killed", "Command"), history._locked():
    (history.home.workspace / "USER.md").write_text("x")
    (history.folder / "refs/heads/main.lock").touch()
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", killed], env=os.environ | {"AGENTD_HOME": str(history.home.root)})
    assert runs(history, "USER.md") == ["killed"]


def test_many_writers_at_once_lose_no_commit(tmp_path):
    (home := Home(tmp_path.resolve())).create()

    def save(number):
        own = History(home)
        own.commit("Save", f"run-{number}", [put(own, f"functions/f{number}.py", "x")])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, range(16)))
    History(home).pack()
    by_runs = filter(None, runs(History(home), "functions"))  # the starter function is the owner's
    assert sorted(by_runs) == sorted(f"run-{number}" for number in range(16))


@settings(max_examples=12)
@given(st.text('a *"\\\n\t:é-[', min_size=1, max_size=8), st.binary(max_size=40) | st.just(b"done\n"))
def test_any_name_and_content_come_back(tmp_path_factory, name, content):
    history = make(tmp_path_factory.mktemp("home"))
    (file := history.home.workspace / "skills" / name).write_bytes(content)
    history.settle()
    file.unlink()
    history.restore(file)
    assert file.read_bytes() == content


def test_the_daemon_records_saves_commands_and_the_owners_edits(daemon, chat):
    name, file = f"skills/.{chat}/notes", daemon.workspace / f"skills/.{chat}/notes"

    def authors():
        log = git(daemon.home, "log", "--reverse", "--format=%(trailers:key=Run,valueonly,separator=%x2C)", "--", name)
        return log.splitlines()

    daemon.use(call("write", path=name, content="one"), chat)
    daemon.use(call("edit", path=name, old="one", new="two"), chat)
    assert len(authors()) == 2
    daemon.use(call("bash", command=f"echo three > {name}"), chat)
    until(lambda: len(authors()) == 3)
    file.write_text("by hand")
    until(lambda: len(authors()) == 4)
    file.write_text("by hand, just before a save")
    daemon.use(call("write", path=name, content="last"), chat)
    made = [run and daemon.app.engine.find(run).conversation for run in authors()]
    assert made == [chat, chat, chat, "", "", chat]
    assert daemon.use(call("bash", command=f"ls {daemon.home.root}/history")).is_error
    assert daemon.use(call("read", path="../history/HEAD")).is_error


def test_a_folder_that_is_made_anew_is_still_watched(daemon, chat):
    skills, aside = daemon.workspace / "skills", daemon.workspace / chat
    skills.rename(aside)
    shutil.copytree(aside, skills)
    for text in ("one", "two"):
        (skills / f".{chat}").write_text(text)
        until(lambda text=text: git(daemon.home, "show", f"main:skills/.{chat}") == text)


def test_a_history_that_fails_stops_no_save_and_catches_up(daemon, chat):
    def problems():
        return " ".join(daemon.http("GET", "/api/status")[1]["problems"])

    config, name = daemon.home.root / "history/config", f"skills/.{chat}"
    until((config.parent / "format").exists)
    config.write_text("[broken")
    try:
        assert not daemon.use(call("write", path=name, content="kept"), chat).is_error
        until(lambda: "not being recorded" in problems())
    finally:
        config.write_text(module.CONFIG)
    assert daemon.app.engine.find(runs(History(daemon.home), name)[0]).conversation == chat
    (daemon.workspace / name).unlink()
    until(lambda: "not being recorded" not in problems())
