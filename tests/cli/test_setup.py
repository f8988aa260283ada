import os
import socket
import subprocess
import sys

import pexpect
import pytest

from agentd.cli import packages
from agentd.cli.daemon import is_running
from agentd.cli.wizard import sandbox
from agentd.errors import UserError
from agentd.storage.home import Home
from tests.support.scripted.model import call, say


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Makes PATH hold only the programs named, for an ordinary user. Each one logs how it was called."""

    def having(*programs, exit_code=0):
        log = tmp_path / "calls"
        log.touch()
        for name in programs:
            (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{log}\nexit {exit_code}\n')
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(os, "geteuid", lambda: 1000)
        return log

    return having


def test_only_what_is_missing_is_installed_and_the_command_is_shown(machine, capfd):
    log = machine("sudo", "apt-get", "valkey-server")
    packages.install("redis-server", "bubblewrap")
    command = "sudo -n apt-get install -y -qq --no-install-recommends bubblewrap"
    assert log.read_text().splitlines() == ["sudo -n apt-get update -qq", command]
    assert command in capfd.readouterr().err


def test_a_failed_install_names_the_command_to_run(machine):
    machine("sudo", "dnf", exit_code=1)
    with pytest.raises(UserError, match="`dnf install -y redis` as root"):
        packages.install("redis-server")


@pytest.mark.parametrize("agreed", [True, False])
def test_the_apparmor_profile_is_installed_only_if_the_owner_agrees(machine, tmp_path, monkeypatch, capfd, agreed):
    log = machine("sudo", "bwrap")
    (tmp_path / "restricted").write_text("1\n")
    monkeypatch.setattr(sandbox, "RESTRICTION", tmp_path / "restricted")
    monkeypatch.setattr(sandbox, "fault", lambda: None if "apparmor_parser" in log.read_text() else "No sandbox.")
    monkeypatch.setattr(sandbox.typer, "confirm", lambda *_, **__: agreed)
    sandbox.run(Home(tmp_path / "home"), interactive=True)
    assert (sandbox.PROFILE_PATH in log.read_text()) == agreed
    assert ("No sandbox." in capfd.readouterr().err) != agreed


def test_a_first_message_waits_for_the_key_and_outlives_a_restart(fresh):
    fresh.model.script("setup-first", say("Hello at last."))
    fresh.model.script("door_code", call("door_code"), "It is 4711.")
    env = dict(fresh.env)
    key = env.pop("ANTHROPIC_API_KEY")
    agentd = [sys.executable, "-m", "agentd"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    ask = subprocess.Popen([*agentd, "ask", "setup-first"], env=env, text=True, **pipes)
    try:
        assert any("There is no key" in line for line in ask.stderr)
        assert fresh.cli("stop").stdout == "Stopped.\n"
        assert not is_running(fresh.home)

        with pexpect.spawn(agentd[0], [*agentd[1:], "setup"], env=env, encoding="utf-8") as setup:
            setup.expect_exact("OPENAI_API_KEY was found")
            setup.expect_exact("Which provider? [openai]")
            setup.sendline("1")
            setup.expect_exact("Which model?")
            setup.sendline("")
            setup.expect_exact("hidden")
            setup.sendline(f' ANTHROPIC_API_KEY="{key}" ')
            while setup.expect_exact(["Setup is done", "Connect a chat app?", "Connect your mail?"]):
                assert key not in setup.before
                setup.sendline("")
            assert key not in setup.before
            assert "called a tool and took its result" in setup.before

        subprocess.run([*agentd, "ask", "-c", "other", "/help"], env=env, check=True, **pipes)
        assert ask.communicate(timeout=60)[0] == "Hello at last.\n"
        assert ask.returncode == 0
    finally:
        ask.kill()
        fresh.cli("stop")


def test_a_daemon_that_cannot_start_says_why(fresh):
    fresh.home.create()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = fresh.env["AGENTD_HTTP__PORT"] = str(taken.getsockname()[1])
        asked = fresh.cli("ask", "Hello")
    assert asked.returncode == 1
    [line] = asked.stderr.splitlines()
    assert port in line
