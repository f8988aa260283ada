"""Starting, stopping, and what is in the way of either."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agentd.durable.presence import Presence
from agentd.errors import UserError
from agentd.loop.feature import PeriodicTask
from agentd.safety.sandbox import orphans
from agentd.service import build, periodic, supervisor
from agentd.storage.home import Home
from tests.support.functions import Bench
from tests.support.harness import Daemon, is_gone, until
from tests.support.scripted.model import call, say


def test_stopping_saves_the_work_and_a_torn_log_does_not_stop_the_next_start(tmp_path):
    (folder := tmp_path / ("a long name " * 10).strip()).mkdir()
    daemon, gate = Daemon(folder), threading.Event()
    try:
        daemon.start()
        daemon.model.script("slow", say("resumed", gate=gate))
        daemon.send("main", "slow")
        until(lambda: daemon.model.seen("slow"))
        assert "already running" in daemon.cli("run").stderr
        daemon.process.terminate()
        assert daemon.process.wait(5) == 0

        gate.set()
        with max(daemon.home.local.rglob("appendonly*.aof")).open("ab") as log:
            log.write(b"\0" * 100 + b"*3\r\n$3\r\nSE")
        daemon.start()
        daemon.heard("main", "resumed")
        assert daemon.app.engine.runs(kind="turn")[0].recoveries == 0
    finally:
        daemon.close()


def test_a_sandbox_whose_parent_died_while_it_was_starting_is_ended(tmp_path):
    home, other = Home(tmp_path / "ours"), Home(tmp_path / "theirs")
    with subprocess.Popen(["true"]) as dead:
        pass
    names = orphans.name(home, dead.pid), orphans.name(home, os.getpid()), orphans.name(other, dead.pid)
    stray, *rest = (subprocess.Popen([name], executable="bash", stdin=subprocess.PIPE) for name in names)
    until(lambda: orphans.end(home) or stray.poll())
    for process in (stray, *rest):
        process.communicate()
    assert [process.returncode for process in (stray, *rest)] == [-9, 0, 0]


def test_a_supervisor_that_was_suspended_past_its_next_look_goes_on():
    watch = "signal.pthread_sigmask(signal.SIG_BLOCK, s.SIGNALS); s._watch(None, [], lambda: print(flush=True) or 0.1)"
    command = [sys.executable, "-c", f"import signal; from agentd.service import supervisor as s; {watch}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watching:
        process = psutil.Process(watching.pid)
        watching.stdout.readline()
        until(lambda: process.status() == psutil.STATUS_SLEEPING)
        process.suspend()
        time.sleep(0.2)
        process.resume()
        looks = [watching.stdout.readline() for _ in range(3)]
        watching.terminate()
    assert all(looks) and watching.returncode == 0


def test_the_sidecar_starts_when_the_first_function_is_due_and_a_dead_one_is_missed(fresh):
    bench, supervising = Bench(fresh.start()), psutil.Process(fresh.process.pid)
    name = bench.define("return 'done'")
    assert fresh.healthy() and "agentd-sidecar" not in [child.name() for child in supervising.children()]
    assert bench.result(name) == "done"

    supervising.suspend()
    try:
        presence = Presence(bench.engine)
        (sidecar,) = until(lambda: presence.alive("sidecar"))
        fresh.child("sidecar").kill()
        presence.beat("sidecar", sidecar, -1)
        assert not fresh.healthy()
    finally:
        supervising.resume()
    until(fresh.healthy)


def test_nothing_outlives_a_killed_supervisor(fresh):
    fresh.start()
    fresh.model.script("linger", call("bash", command="setsid sleep 600 & touch started; sleep 600"))
    fresh.send("main", "linger")
    until((fresh.workspace / "started").exists)
    descendants = psutil.Process(fresh.process.pid).children(recursive=True)
    assert "sleep" in {process.name() for process in descendants}
    fresh.process.kill()
    until(lambda: all(map(is_gone, descendants)))


def test_with_no_key_the_message_is_kept_until_there_is_one(fresh):
    fresh.start(ANTHROPIC_API_KEY="")
    fresh.send("main", "hello")
    fresh.heard("main", "agentd setup")
    fresh.app.secrets.set("ANTHROPIC_API_KEY", "a-wrong-key")
    fresh.heard("main", "refused ANTHROPIC_API_KEY")
    fresh.send("main", "still there?")
    assert "refused" in fresh.http("GET", "/api/status")[1]["problems"][0]
    fresh.app.secrets.set("ANTHROPIC_API_KEY", fresh.model.key)
    until(lambda: "ok" in fresh.replies("main"))
    assert len(fresh.replies("main")) == 3
    assert len(fresh.model.refused) == 1
    assert "hello" in fresh.model.requests[-1].text


def test_a_taken_port_is_named(fresh):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        fresh.env["AGENTD_HTTP__PORT"] = port = str(taken.getsockname()[1])
        result = fresh.cli("run")
    assert result.returncode == 1
    assert f"127.0.0.1:{port}: Address already in use" in result.stderr
    assert result.stderr.count("\n") == 1


def test_an_unreachable_redis_is_named_without_its_password(fresh):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        fresh.env["AGENTD_REDIS_URL"] = f"redis://:hunter2-password@127.0.0.1:{closed.getsockname()[1]}"
        result = fresh.cli("run")
    assert "Cannot use Redis at redis://127.0.0.1" in result.stderr
    assert "hunter2" not in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ('modle = "anthropic:x"', ["`modle`", "config.toml", "Did you mean `model`"]),
        ("[http]\nport = 99999", ["`http.port`", "config.toml"]),
        ('[heartbeat]\nevery = "soon"', ["`heartbeat.every`", "duration"]),
        ('timezone = "Mars/Olympus"', ["`timezone`"]),
        ("model = ", ["not valid TOML", "line 1"]),
    ],
)
def test_a_wrong_setting_names_its_key_and_file(tmp_path, text, parts):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(UserError) as problem:
        build.load_settings(Home(tmp_path))
    assert all(part in str(problem.value) for part in parts)


def test_settings_as_people_save_them_and_variables_win(tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_bytes(b'\xef\xbb\xbfSandbox = false\r\n\r\n[HTTP]\r\nport = 1\r\nhost = "::1"\r\n')
    monkeypatch.setenv("AGENTD_HTTP__PORT", "2")
    monkeypatch.setenv("AGENTD_TELEGRAM__OWNERS", "7, 8")
    monkeypatch.setenv("AGENTD_SLACK__OWNERS", '["U1"]')
    settings = build.load_settings(Home(tmp_path))
    assert (settings.sandbox, settings.http.host, settings.http.port) == ("off", "::1", 2)
    assert (settings.telegram.owners, settings.slack.owners) == (["7", "8"], ["U1"])
    monkeypatch.setenv("AGENTD_HTTP__PROT", "2")
    with pytest.raises(UserError, match="AGENTD_HTTP__PROT"):
        build.load_settings(Home(tmp_path))


def test_a_home_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "format").write_text("3\n")
    with pytest.raises(UserError, match="Upgrade"):
        Home(tmp_path).create()


def test_sigterm_is_seen_even_if_an_alarm_is_always_pending():
    script = """
import os, signal
from agentd.service import supervisor
signal.pthread_sigmask(signal.SIG_BLOCK, supervisor.SIGNALS)
os.kill(os.getpid(), signal.SIGTERM)
supervisor._watch(None, [], lambda: os.kill(os.getpid(), signal.SIGALRM) or 3600)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=30)


def test_the_supervisor_refuses_to_fork_while_it_has_a_thread(monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("It forked"))
    with ThreadPoolExecutor(1) as pool, pytest.raises(AssertionError, match="has threads"):
        pool.submit(int).result()
        supervisor.Child("worker", print).start()


def test_periodic_tasks_outlive_errors_and_run_again_when_the_clock_is_set_back(monkeypatch):
    monkeypatch.setattr(periodic, "START_DELAY", 0)
    calls = []
    scheduler = periodic.Scheduler(lambda: [PeriodicTask(86400, lambda: calls.append(1) or 1 / 0)])
    threading.Thread(target=scheduler.run, daemon=True).start()
    until(lambda: calls)
    until(lambda: scheduler.realign() or len(calls) > 1)
