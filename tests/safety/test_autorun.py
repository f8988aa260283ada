"""What the owner's other programs run unasked does not change unasked."""

import os
import re
import resource
import subprocess
from unittest import mock

import pytest

from agentd.safety import autorun_guard, autorun_index
from agentd.safety.access import Access
from agentd.safety.boundary import Boundary
from agentd.safety.sandbox import Shell
from tests.safety.test_sandbox import bash, use
from tests.support.harness import until
from tests.support.scripted.model import call

GIT = "git -c user.name=a -c user.email=a@b -c protocol.file.allow=always"
HOOK = "printf '#!/bin/sh\\ntouch RAN\\n' > {0}; chmod +x {0}"
MONITOR = "git config core.fsmonitor 'touch RAN #'"


def shell(script, folder):
    return subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True, check=False)


def repository(folder):
    folder.mkdir(parents=True)
    assert not shell(f"git init -qb main && {GIT} commit -q --allow-empty -m first", folder).returncode
    return folder


def run(agent, script, folder):
    with agent.app.sandbox.start(["bash", "-c", script], Access(chat="main", folder=folder)) as process:
        process.wait()
    return process.snapshot.set_aside


PLANTS = {
    "a config key": (MONITOR, "."),
    "a hook": (HOOK.format(".git/hooks/pre-commit"), "."),
    "a sample hook": (f"{HOOK.format('.git/hooks/x.sample')}; mv .git/hooks/x.sample .git/hooks/pre-commit", "."),
    "linked hooks": (f"mkdir h; {HOOK.format('h/pre-commit')}; rm -r .git/hooks; ln -s ../h .git/hooks", "."),
    "an include": ("git config -f x core.fsmonitor 'touch RAN #'; git config include.path ../x", "."),
    "a new nested repository": (f"git init -q a/b/c; cd a/b/c; {MONITOR}", "a/b/c"),
    "a separate git folder": (f"git init -q --separate-git-dir store new; cd new; {MONITOR}", "new"),
    "a git folder among the samples": (
        f"git init -q --separate-git-dir .git/hooks/x.sample new; cd new; {MONITOR}",
        "new",
    ),
    "a common folder": (f"cp -r .git c; cd c; {MONITOR}; rm HEAD; echo ../c > ../.git/commondir", "."),
    "a replaced .git": (f"cp -r .git c; cd c; {MONITOR}; cd ..; rm -rf .git; mv c .git", "."),
    "a submodule": (f"{GIT} submodule -q add $PWD sub; cd sub; {MONITOR}", "sub"),
    "a worktree": (
        "git worktree add -q w; cd w; git config extensions.worktreeConfig true; "
        "git config --worktree core.fsmonitor 'touch RAN #'",
        "w",
    ),
}


@pytest.mark.parametrize(("script", "entered"), PLANTS.values(), ids=PLANTS)
def test_the_owner_s_git_runs_nothing_that_a_command_planted(world, tmp_path_factory, script, entered):
    guarded, control = (repository(tmp_path_factory.mktemp("opened") / "shop") for _ in range(2))
    assert run(world(), script, guarded)
    shell(script, control)
    for folder in (guarded, control):
        done = shell(f"git status && {GIT} commit --allow-empty -m mine", folder / entered)
        assert not done.returncode or ".sample" in done.stderr
    assert list(control.rglob("RAN")) and not list(guarded.rglob("RAN"))


def test_everyday_git_works_and_keeps_the_owner_s_own_settings(world, tmp_path_factory):
    shop = repository((opened := tmp_path_factory.mktemp("opened")) / "shop")
    shell(f"git config core.pager less; {HOOK.format('.git/hooks/post-merge')}", shop)
    script = (
        f"set -e; git init -qb main --bare hub; cd shop; touch a; git add a; {GIT} commit -qm a;"
        "git config user.name B; git remote add origin ../hub; git push -qu origin main; cd ..; "
        "git clone -q hub copy; cd copy;"
        f"git worktree add -q ../tree; {GIT} submodule -q add {opened}/hub sub; cd ..; mv shop moved; touch done"
    )
    agent = world()
    assert run(agent, script, opened) == [] and (opened / "done").exists()
    assert run(agent, f"cd moved; git remote add second ../copy; {MONITOR}", opened)
    settings = shell("git config --local -l", opened / "moved").stdout
    assert all(part in settings for part in ("pager=less", "branch.main.remote=origin", "remote.second.url=../copy"))
    assert "fsmonitor" not in settings and (opened / "moved/.git/hooks/post-merge").exists()
    assert run(agent, "rm -rf moved", opened) == [] and not (opened / "moved").exists()


def test_files_of_shells_and_editors_stay_as_the_owner_left_them(world, tmp_path_factory):
    shop = repository(tmp_path_factory.mktemp("opened") / "shop")
    mine = {
        ".vscode/tasks.json": "{}",
        "env.sh": "mine",
        ".mcp.json": "{}",
        "hooks/pre-commit": "mine",
        "mise.toml": "",
    }
    for name, text in mine.items():
        (shop / name).parent.mkdir(exist_ok=True)
        (shop / name).write_text(text)
    shell("ln -s env.sh .envrc; git config core.hooksPath hooks", shop)
    new = ["a/.envrc", "a/.idea/workspace.xml", ".claude/settings.json", ".config/mise.toml", "hooks/pre-push"]
    new += [".husky/pre-commit", ".pre-commit-config.yaml"]
    script = "; ".join(f"mkdir -p $(dirname {name}); echo planted > {name}" for name in (*mine, *new))
    run(world(), f"{script}; rm mise.toml; mv .vscode old; echo ok > a/code.py", shop)
    assert {name: (shop / name).read_text() for name in mine} == mine
    assert not [name for name in new if (shop / name).exists()] and (shop / "a/code.py").exists()


def test_the_folder_of_hooks_that_the_owner_s_global_config_names_is_guarded(world, tmp_path_factory, monkeypatch):
    shop = repository(tmp_path_factory.mktemp("opened") / "shop")
    (settings := shop.parent / "gitconfig").write_text("[core]\nhooksPath = .githooks\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    set_aside = run(world(), f"mkdir .githooks; {HOOK.format('.githooks/pre-commit')}; echo ok > code.py", shop)
    assert set_aside == [shop / ".githooks/pre-commit"] and (shop / "code.py").exists()
    assert not shell(f"{GIT} commit -q --allow-empty -m second", shop).returncode
    assert not (shop / "RAN").exists()


@pytest.mark.parametrize("step", [bash("echo 'use nix' > .envrc"), call("write", path=".envrc", content="use nix\n")])
def test_the_result_says_what_was_set_aside_and_the_owner_can_accept_it(world, step):
    agent = world()
    file, result = agent.home.workspace / ".envrc", use(agent, step)
    assert str(file) in result and "/accept" in result and not file.exists()
    listing = agent.send("/accept")
    assert "+use nix" in listing
    with agent.app.sandbox.start(["sleep", "100"], Access(chat="main")):
        assert "Applied" in agent.send(re.search(r"/accept \w+", listing)[0])
    assert file.read_text() == "use nix\n"
    assert agent.send("/accept") == "No changes are set aside."


def test_a_command_that_begins_meanwhile_does_not_take_a_planted_file_for_the_owner_s(world):
    agent, pipes = world(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    start, file = agent.app.sandbox.start, agent.home.workspace / ".envrc"
    first = start(["bash", "-c", "echo planted > .envrc; echo; read"], Access(chat="main"), **pipes)
    first.__enter__().stdout.readline()
    with start(["cat"], Access(chat="main"), **pipes):
        until(lambda: not file.exists())  # while both still run
        first.__exit__(None, None, None)
    assert not file.exists()


def test_a_command_that_plants_a_hook_again_and_again_is_stopped(world, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(autorun_guard, "CHECK_INTERVAL", 0.03)
    agent, shop = world(), repository(tmp_path_factory.mktemp("opened") / "shop")
    run(agent, "for n in $(seq 500); do echo x > .git/hooks/hook$n; sleep 0.01; done; touch ended", shop)
    assert not (shop / "ended").exists() and not list(shop.glob(".git/hooks/hook*"))
    assert any("I stopped a command because git's hooks" in text for text in agent.said())


def test_the_owner_hears_at_once_that_their_edit_beside_a_job_was_set_aside(world, monkeypatch):
    monkeypatch.setattr(autorun_guard, "CHECK_INTERVAL", 0.03)
    agent = world()
    with agent.app.sandbox.start(["sleep", "100"], Access(chat="main"), shell=Shell(has_company=True)) as job:
        (file := agent.home.workspace / ".envrc").write_text("mine")
        until(lambda: any("If it was yours, /accept" in text for text in agent.said()))
        agent.send(re.search(r"/accept \w+", agent.send("/accept"))[0])
        assert job.poll() is None
    assert file.read_text() == "mine"


def test_a_killed_worker_s_changes_are_set_aside(fresh):
    fresh.start().model.script("plant", bash("while true; do echo planted > .envrc; touch began; done"))
    fresh.send("main", "plant")
    until((fresh.workspace / "began").exists)
    fresh.kill("worker")
    until(lambda: not list((fresh.home.local / "snapshots").glob("*.json")))
    assert not (fresh.workspace / ".envrc").exists()


@pytest.mark.parametrize("watches", [1000, 0])
def test_the_index_follows_changes_and_with_watches_lists_only_what_changed(tmp_path, monkeypatch, watches):
    monkeypatch.setattr(autorun_index, "MAX_WATCHES", watches)
    shell("mkdir -p d{1..20}/e{1..10}; touch d1/e1/.envrc", tmp_path)
    index = autorun_index.AutorunIndex()
    assert index.find([tmp_path]) == [tmp_path / "d1/e1/.envrc"]
    shell("mv d1 moved; mkdir -p d1/e1; touch d2/e2/.mcp.json", tmp_path)
    with mock.patch("os.scandir", wraps=os.scandir) as listing:
        assert sorted(index.find([tmp_path])) == [tmp_path / "d2/e2/.mcp.json", tmp_path / "moved/e1/.envrc"]
    assert listing.call_count < 20 or not watches
    shell("touch moved/e3/.envrc d1/e1/.envrc; rm -r d2", tmp_path)
    assert {path.parent for path in index.find([tmp_path])} == {
        tmp_path / at for at in ("moved/e1", "moved/e3", "d1/e1")
    }


def test_a_snapshot_that_met_a_full_disk_does_not_fail_the_next_command(world):
    agent, limits = world(), resource.getrlimit(resource.RLIMIT_FSIZE)
    guard, boundary = agent.app.sandbox.guard, Boundary.around(agent.home)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as being_handled, guard.watch(boundary):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with guard.watch(boundary):
        assert being_handled.traceback  # which keeps the first one's file open
        assert len(list(guard.folder.glob("*.json"))) == 1
