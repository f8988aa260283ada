"""Real installs from a git repository of the test's own. They borrow this environment's libraries."""

import json
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tomlkit
from uv import find_uv_bin

from agentd.errors import UserError
from agentd.storage.config import Settings
from agentd.storage.home import Home
from agentd.updates import other_homes, service
from tests.support import harness
from tests.support.channeling import Pocket
from tests.support.harness import until
from tests.support.scripted.telegram import ScriptedTelegram

ROOT = Path(__file__).parents[2]
# Changes the data as a migration would, and then fails, or hangs if it is told to.
BROKEN = """
import os, pathlib, sys, time
if sys.argv[-1] == "run":
    home = pathlib.Path(os.environ["AGENTD_HOME"])
    (home / "format").write_text("99")
    (home / "workspace/note.txt").write_text("migrated")
    while (home.parent / "hang").exists():
        time.sleep(0.05)
sys.exit("the new version is broken")
"""
# As much of systemd as an update uses. It refuses to stop a service that the updater has not left.
SYSTEMCTL = """#!/bin/sh
case $2 in
show) cat "$AGENTD_HOME/local/daemon.pid" ;;
stop) [ "$IN_SCOPE" ] && echo stop >>"$AGENTD_HOME/../calls" && {agentd} stop ;;
start) echo start >>"$AGENTD_HOME/../calls"; IN_SCOPE= setsid -f {agentd} run >/dev/null 2>&1 ;;
esac
"""
SYSTEMD_RUN = '#!/bin/sh\n[ "$1 $2" = "--user --scope" ] && shift 4 && IN_SCOPE=1 exec "$@"\n'


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


class Installation:
    def __init__(self, folder):
        self.origin, self.checkout, self.env = folder / "origin", folder / "check out", folder / "env"
        for name in ("agentd", "workspace", "docs", "systemd"):
            shutil.copytree(ROOT / name, self.origin / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("README.md", "MEMORY.md", "constraints.txt", ".gitignore"):
            shutil.copy(ROOT / name, self.origin)
        project = tomlkit.parse((ROOT / "pyproject.toml").read_text())
        project["project"]["dependencies"] = []
        del project["project"]["optional-dependencies"]
        git(self.origin, "init")
        self.publish("pyproject.toml", tomlkit.dumps(project))
        git(folder, "clone", self.origin, self.checkout)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.env], check=True)
        [self.packages] = self.env.glob("lib/*/site-packages")
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, *source):
        subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", self.env, *source], check=True)

    def publish(self, name, text):
        (self.origin / name).write_text(text)
        git(self.origin, "add", ".")
        git(self.origin, "commit", "-m", name)
        return git(self.origin, "rev-parse", "HEAD")

    def publish_good(self):
        commands = (self.origin / "agentd/loop/commands.py").read_text()
        return self.publish("agentd/loop/commands.py", commands.replace("Nothing was running.", "All new."))


@pytest.fixture
def installed(tmp_path, monkeypatch, fresh):
    monkeypatch.setattr(harness, "AGENTD", str(tmp_path / "env/bin/agentd"))
    fresh.env.pop("PYTHONPATH", None)
    return Installation(tmp_path)


@pytest.fixture
def telegram(fresh):
    with ScriptedTelegram() as server:
        yield Pocket(fresh, {"telegram": server}).side("telegram")


def test_a_checkout_is_updated_from_a_chat_unless_it_has_changes_or_the_new_one_is_broken(installed, fresh, telegram):
    installed.install("--editable", installed.checkout)
    old = git(installed.checkout, "rev-parse", "HEAD")
    fresh.start()
    (note := fresh.workspace / "note.txt").write_text("mine")
    installed.publish("agentd/added.py", "")
    installed.publish("agentd/__init__.py", BROKEN)

    (installed.checkout / "README.md").write_text("edited")
    refusal = fresh.cli("update")
    assert refusal.returncode == 1 and "local changes, such as README.md" in refusal.stderr
    assert (installed.checkout / "README.md").read_text() == "edited" and fresh.process.poll() is None
    git(installed.checkout, "restore", ".")

    assert "Looking for" in fresh.command("phone", "/update")
    assert "already under way" in fresh.command("phone", "/update")
    outcome = fresh.heard("phone", "The update failed")["text"]
    assert "old version is back" in outcome and "the new version is broken" in outcome
    assert git(installed.checkout, "rev-parse", "HEAD") == old and not git(installed.checkout, "status", "-s")
    assert note.read_text() == "mine" and fresh.healthy()

    git(installed.origin, "reset", "--hard", old)
    new = installed.publish_good()
    telegram.say("/update")
    telegram.heard(f"updated from {old[:7]} to {new[:7]}")
    assert len(telegram.texts()) == 2 and "Looking for" in telegram.texts()[0]
    assert fresh.command("phone", "/stop") == "All new."
    assert fresh.cli("update").stdout == "agentd is up to date.\n"


def test_the_next_start_takes_back_an_update_whose_processes_were_all_killed(installed, fresh, tmp_path):
    installed.install(f"git+{installed.origin.as_uri()}")
    fresh.start()
    (note := fresh.workspace / "note.txt").write_text("mine")
    installed.publish("agentd/__init__.py", BROKEN)
    (tmp_path / "hang").touch()
    fresh.command("phone", "/update")
    until(lambda: note.read_text() == "migrated")

    updater = str(fresh.home.update / "updater")
    ours = sorted(
        (each for each in psutil.process_iter(["cmdline"]) if updater in (each.info["cmdline"] or ())), key=age
    )
    victims = [ours[0], *ours[0].children(recursive=True)]
    for victim in victims:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    until(lambda: all(map(harness.is_gone, victims)))

    fresh.start()
    assert "old version is back" in fresh.heard("phone", "cut off")["text"]
    assert note.read_text() == "mine" and not list(installed.packages.glob("*update*"))


def test_an_update_waits_until_other_homes_of_the_installation_are_stopped(daemon, tmp_path):
    (home := Home(tmp_path / "second")).create()
    with pytest.raises(UserError, match=f"AGENTD_HOME={daemon.home.root} agentd stop"):
        service.start(home, Settings(), is_running=False, source=tmp_path / "missing")
    assert daemon.home.root not in other_homes.running(daemon.home)


def age(process):
    return process.create_time(), process.pid


def test_a_service_installed_by_path_is_restarted_through_systemd(installed, fresh, tmp_path):
    installed.install(installed.checkout)
    for name, text in (("systemctl", SYSTEMCTL.format(agentd=harness.AGENTD)), ("systemd-run", SYSTEMD_RUN)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    fresh.start(PATH=f"{tmp_path}:{fresh.env['PATH']}")
    installed.publish_good()
    done = fresh.cli("update")
    assert "agentd is updated" in done.stdout, done.stderr
    assert (tmp_path / "calls").read_text().split() == ["stop", "start"]
    assert fresh.command("phone", "/stop") == "All new."
    [recorded] = installed.packages.glob("agentd-*/direct_url.json")
    assert json.loads(recorded.read_text())["url"] == installed.checkout.as_uri()
    assert fresh.cli("update").stdout == "agentd is up to date.\n"
