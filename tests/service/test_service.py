"""The units, systemd's protocol, the logs, the metrics and the doctor."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from agentd.cli.app import execute
from agentd.cli.commands.logs import _follow
from agentd.service import logs
from agentd.service.doctor import examine
from agentd.storage.home import Home
from tests.support.harness import AGENTD, WAIT_TIMEOUT, Daemon, until
from tests.support.scripted.model import call, error

UNITS = sorted((Path(__file__).parents[2] / "systemd").iterdir())
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


def verify(*units):
    done = subprocess.run(["systemd-analyze", "verify", "--recursive-errors=no", *units], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs commands in this process, with stand-ins for systemctl and loginctl that note how they were called."""
    for name in [name for name in os.environ if name.startswith(("AGENTD_", "ANTHROPIC_", "OPENAI_"))]:
        monkeypatch.delenv(name)
    for program in ("systemctl", "loginctl"):
        script = f'#!/bin/sh\necho {program} "$@" >> {tmp_path}/calls\n[ "$FAILING" != {program} ]\n'
        (tmp_path / program).write_text(script)
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("AGENTD_HOME", str(tmp_path / 'my 100% "home"'))
    return Home.find()


@needs_systemd
def test_the_units_verify_and_forbid_nothing_that_the_sandbox_needs(tmp_path):
    assert len(UNITS) == 4
    for unit in UNITS:
        (tmp_path / unit.name).write_text(text := unit.read_text().replace("/opt/agentd/bin/agentd", AGENTD))
        breaking = "RestrictNamespaces|ProtectKernel(Tunables|Logs)|ProtectHostname|ProcSubset|RestrictSUIDSGID"
        assert not re.search(rf"(?m)^({breaking})=", text)
        assert all(part in text for part in ("@mount", "AF_NETLINK", "RestartPreventExitStatus=78"))
    verify(*(tmp_path / unit.name for unit in UNITS))


@needs_systemd
def test_the_user_unit_is_installed_with_this_shells_settings_and_outlives_logout(shell, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-key-of-the-shell")
    monkeypatch.setenv("AGENTD_MODEL", "anthropic:chosen")
    assert execute(["service", "install"]) == 0
    verify(unit := tmp_path / "systemd/user/agentd.service")
    assert f'ExecStart="{sys.executable}"' in unit.read_text()
    assert not re.search("User=|ProtectHome|multi-user", unit.read_text())
    variables = (shell.local / "service.env").read_text()
    assert 'AGENTD_MODEL="anthropic:chosen"' in variables
    assert 'my 100% \\"home\\""' in variables
    assert "a-key" in shell.secrets.read_text()
    assert "a-key" not in variables + unit.read_text()
    calls = (tmp_path / "calls").read_text()
    assert all(part in calls for part in ("--user enable agentd", "--user restart agentd", "enable-linger"))

    monkeypatch.setenv("FAILING", "loginctl")
    assert execute(["service", "install"]) == 1
    assert "sudo loginctl enable-linger" in capsys.readouterr().err
    assert execute(["service", "uninstall"]) == 0
    assert "--user disable --now" in (tmp_path / "calls").read_text()
    monkeypatch.setenv("FAILING", "systemctl")
    assert execute(["service", "install"]) == 1
    assert not unit.exists()


def test_a_wrong_setting_ends_with_the_status_that_stops_restarts(fresh):
    result = fresh.cli("run", env={**fresh.env, "AGENTD_MAX_STEPS": "many"})
    assert (result.returncode, result.stderr.count("\n")) == (78, 1)
    assert "AGENTD_MAX_STEPS" in result.stderr


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A daemon, and the socket on which systemd would hear from it."""
    daemon = Daemon(folder := tmp_path_factory.mktemp("service"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon.manager:
        daemon.manager.bind(str(folder / "n"))
        daemon.manager.settimeout(WAIT_TIMEOUT)
        daemon.start(wait=False, NOTIFY_SOCKET=str(folder / "n"), WATCHDOG_USEC="600000", AGENTD_RUNS__LEASE="2s")
        try:
            daemon.first_word = daemon.manager.recv(200), daemon.healthy()
            yield daemon
        finally:
            daemon.close()


def test_systemd_hears_of_readiness_and_then_of_life_until_a_role_hangs(service):
    def heard():
        service.manager.settimeout(0.5)
        with suppress(TimeoutError):
            return service.manager.recv(200)

    assert service.first_word == (b"READY=1\nSTATUS=Running", True)
    assert until(heard) == b"WATCHDOG=1"
    (worker := service.child("worker")).send_signal(signal.SIGSTOP)
    try:
        until(lambda: not heard(), what="silence")
    finally:
        worker.send_signal(signal.SIGCONT)
    assert until(heard) == b"WATCHDOG=1"
    service.manager.close()


def test_a_message_is_answered_after_redis_drops_every_connection_several_times(service, chat):
    before = {role: service.child(role).pid for role in ("gateway", "worker", "sidecar")}
    for _ in range(5):
        for kind in ("normal", "pubsub"):
            service.app.engine.query("CLIENT", "KILL", "TYPE", kind)
        time.sleep(0.15)
    assert service.ask(chat, "hello") == "ok"
    until(service.healthy)
    assert before == {role: service.child(role).pid for role in before}
    assert "Traceback" not in service.home.log.read_text()


def test_metrics_need_the_token_and_follow_the_work(service, chat):
    def figures():
        lines = service.http("GET", "/metrics")[1].splitlines()
        samples = [line for line in lines if not line.startswith("# ")]
        assert all(re.fullmatch(r'agentd_[a-z_]+(\{[a-z]+="\w+"\})? [\d.e-]+', line) for line in samples)
        return {name: float(value) for name, value in map(str.split, samples)}

    assert service.http("GET", "/metrics", headers={})[0] == 401
    before = figures()
    service.ask(chat, "hello")
    until(lambda: (now := figures())["agentd_healthy"] == now['agentd_processes{role="worker"}'] == 1)
    for name in ("agentd_today_model_calls", 'agentd_today_tokens{kind="output"}', "agentd_today_dollars"):
        assert figures()[name] > before[name]


def test_a_runs_log_lines_are_found_by_its_id(service, chat):
    service.model.script(chat, error(400, message="out of order"))
    service.ask(chat, chat)
    (run,) = service.app.engine.runs(kind="turn", conversation=chat)
    entries = list(map(json.loads, service.cli("logs", "--run", run.id[:8], "--json").stdout.splitlines()))
    assert {(entry["run"], entry["role"]) for entry in entries} == {(run.id, "worker")}
    assert "out of order" in entries[-1]["message"]


def test_logs_rotate_and_are_read_across_files_and_torn_lines(shell, monkeypatch, capsys):
    def write(message, level="info"):
        with shell.log.open("a") as log:
            print(
                json.dumps({"time": "t", "level": level, "role": "worker", "run": None, "message": message}), file=log
            )

    shell.create()
    monkeypatch.setattr(logs, "ROTATE_AT", 10)
    following, followed = _follow(shell.log), []
    for number in range(5):
        write(f"number {number}\x1b[2J", "error" if number == 3 else "info")
        followed += next(following) + next(following)
        logs.rotate(shell)
    assert len(followed) == 5
    shell.log.write_text('{"time": "to\n')
    write("last")
    assert len(list(shell.local.glob("agentd.log*"))) == 4
    execute(["logs", "-n", "3"])
    execute(["logs", "--level", "WARNING"])
    shown = [line.partition(" worker ")[2] for line in capsys.readouterr().out.splitlines()]
    assert shown == ["number 3[2J", "number 4[2J", "last", "number 3[2J"]


def test_the_doctor_passes_a_sound_daemon_and_names_the_fix_for_each_fault(service, monkeypatch):
    until(service.healthy)
    service.model.script("door_code", call("door_code"), "It is 4711.")
    result = service.cli("doctor", "--json", env={**service.env, "ANTHROPIC_API_KEY": ""})  # only the daemon has it
    findings = {finding["check"]: finding["state"] for finding in json.loads(result.stdout)}
    findings.pop("disk")
    checks = ("config", "time zone", "redis", "queue", "keys", "model", "sandbox", "channels", "functions", "skills")
    assert findings == dict.fromkeys(checks, "ok")

    (service.workspace / "functions/broken.py").write_text("def (")
    (skill := service.workspace / "skills/broken").mkdir()
    (skill / "SKILL.md").write_text("---\nname: [\n---\n")
    until(lambda: any("broken.py" in problem for problem in service.http("GET", "/api/status")[1]["problems"]))
    service.model.key = "another"
    service.app.engine.redis.config_set("appendfsync", "everysec")
    monkeypatch.setattr("agentd.service.doctor.QUEUE_TIMEOUT", 2.5)
    (sidecar := service.child("sidecar")).send_signal(signal.SIGSTOP)
    try:
        found = {finding.check: finding.text for finding in examine(service.home, True) if finding.state != "ok"}
    finally:
        sidecar.send_signal(signal.SIGCONT)
    assert "No sidecar took a run" in found["queue"]
    assert "agentd secrets set ANTHROPIC_API_KEY" in found["model"]
    assert "appendfsync always" in found["redis"]
    assert "broken.py" in found["functions"]
    assert "broken" in found["skills"]


def test_the_doctor_works_with_no_daemon_and_with_wrong_settings(shell, capsys):
    def says():
        assert execute(["doctor"]) == 1
        return capsys.readouterr().out

    assert "agentd setup" in says()
    shell.create()
    report = says()
    assert re.search(r"ok +redis.*\nfailed +queue +agentd is not running.*\nfailed +keys.*agentd setup", report)
    shell.config.write_text("modle = 1")
    assert "Did you mean `model`" in says()
