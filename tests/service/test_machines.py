"""Two machines, played by processes that share a home and an outside Redis."""

import signal
import socket
import subprocess
import threading
from contextlib import ExitStack

import pytest

from agentd.errors import UserError
from agentd.service import connection
from agentd.service.backup import restoring, saving
from agentd.storage.config import Settings
from agentd.storage.home import Home
from tests.support.harness import AGENTD, WAIT_TIMEOUT, Daemon, unique, until
from tests.support.outside_redis import PASSWORD, outside_redis
from tests.support.scripted.model import ScriptedModel, call, calls, say
from tests.support.scripted.telegram import ScriptedTelegram

OWNER = 42


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    with outside_redis(tmp_path_factory.mktemp("outside")) as server:
        yield server


@pytest.mark.parametrize(
    ("name", "wrong", "right"), [("maxmemory-policy", "allkeys-lru", "noeviction"), ("appendonly", "no", "yes")]
)
def test_a_redis_that_could_lose_data_is_refused_by_its_setting(outside, tmp_path, name, wrong, right):
    url, client = outside
    client.config_set(name, wrong)
    try:
        with pytest.raises(UserError, match=f"Set `{name} {right}`"):
            connection.check_redis(Home(tmp_path), Settings(redis_url=url), strictly=True)
    finally:
        client.config_set(name, right)


def test_a_wrong_password_or_an_unknown_certificate_is_no_passing_outage(outside, tmp_path):
    url, _ = outside
    for wrong, cause in ((url.replace("word-of", "word-for"), "password"), (url.partition("?")[0], "CERTIFICATE")):
        with pytest.raises(UserError, match=cause) as problem:
            connection.check_redis(Home(tmp_path), Settings(redis_url=wrong))
        assert type(problem.value) is UserError
        assert "word-" not in str(problem.value)


class Machine(Daemon):
    def __init__(self, folder, name, model, stack, **env):
        super().__init__(folder, model)
        self.home = Home(self.home.root, folder / name)
        self.env |= {"AGENTD_LOCAL_DIR": str(self.home.local), **env}
        self.manager = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self.manager.bind("")
        self.manager.settimeout(WAIT_TIMEOUT)
        self.env["NOTIFY_SOCKET"] = "@" + self.manager.getsockname()[1:].decode()
        self.stack, self.roles = stack, {}

    def play(self, *roles):
        for role in roles:
            self.roles[role] = self.stack.enter_context(subprocess.Popen([AGENTD, role], env=self.env))
            self.stack.callback(self.roles[role].kill)
        return self

    def await_ready(self):
        for _ in self.roles:
            until(lambda: b"READY=1" in self.manager.recv(200))


def test_two_workers_and_two_gateways_lose_and_repeat_nothing(outside, tmp_path, monkeypatch):
    url, client = outside
    with ExitStack() as stack:
        model, telegram = stack.enter_context(ScriptedModel()), stack.enter_context(ScriptedTelegram(limits=False))
        env = {"AGENTD_REDIS_URL": url, "AGENTD_RUNS__LEASE": "3s", "AGENTD_TELEGRAM__OWNERS": str(OWNER)}
        one, two = (Machine(tmp_path, name, model, stack, **env, **telegram.env) for name in ("one", "two"))
        one.home.create()
        for machine in (one.play("gateway", "worker"), two.play("gateway", "worker")):
            machine.await_ready()
        engine, effects = one.app.engine, one.workspace / "effects"
        processes = {str(process.pid): process for machine in (one, two) for process in machine.roles.values()}
        gateways = {machine.roles["gateway"]: machine for machine in (one, two)}
        until(lambda: telegram.polling)

        def owner(key, field):
            return processes[engine.query("HGET", key, field).rpartition(":")[2]]

        def strike(name, number):
            """The worker that is in the middle of a turn, and the gateway that polls."""
            gate = threading.Event()
            effect = call("bash", command=f"echo {name} >> effects")
            reminder = call("schedule", at="2090-01-01T00:00", say=f"{name} reminder")
            model.script(name, calls(effect, reminder), say(f"{name} is done", gate=gate))
            turn_started = engine.now()
            telegram.write(OWNER, name)
            until(lambda: any(request.results for request in model.seen(name)))
            (turn,) = (run for run in engine.runs(kind="turn", status="running") if run.created > turn_started)
            victims = owner(f"run:{turn.id}", "owner"), owner("listener:telegram", "holder")
            asked = len(model.seen(name))
            for victim in victims:
                victim.send_signal(number)
            (slot,) = (
                run for run in engine.runs(kind="slot", status="waiting") if f"{name} reminder" in str(run.input)
            )
            engine.query("ZADD", "due", engine.now() + 0.5, slot.id)
            until(lambda: len(model.seen(name)) > asked, what="the other worker")
            gate.set()
            until(lambda: engine.get(turn.id).finished)  # its preview has the same words
            telegram.heard(OWNER, f"{name} is done")
            telegram.heard(OWNER, f"{name} reminder")
            model.script(later := unique(), f"heard after {name}")
            telegram.write(OWNER, later)
            telegram.heard(OWNER, f"heard after {name}")
            until(lambda: engine.runs(kind="delivery")[0].finished)
            return victims

        for paused in strike("pause", signal.SIGSTOP):
            paused.send_signal(signal.SIGCONT)
        until(lambda: all(engine.query("ZCOUNT", f"alive:{role}", engine.now(), "+inf") == 2 for role in one.roles))
        del gateways[strike("kill", signal.SIGKILL)[1]]

        said = [f"{name} {part}" for name in ("pause", "kill") for part in ("is done", "reminder")]
        said += ["heard after pause", "heard after kill"]
        # A preview that another gateway drew is removed after the reply.
        until(lambda: sorted(telegram.texts(OWNER)) == sorted(said), what="each message once")
        assert effects.read_text() == "pause\nkill\n"
        (survivor,) = gateways.values()
        assert sorted(survivor.replies(engine.runs(kind="turn")[0].conversation)) == sorted(said)
        assert not (one.home.root / "local").exists()
        assert PASSWORD not in one.home.log.read_text() + two.home.log.read_text()

        monkeypatch.setenv("AGENTD_REDIS_URL", url)
        saving.save(one.home, archive := tmp_path / "backup.tar.gz", secrets=False)
        with pytest.raises(UserError, match="Stop it on every machine"):
            restoring.restore(Home(tmp_path / "trial"), archive, force=True)
    client.delete("alive:worker", "alive:gateway")
    with pytest.raises(UserError, match="Redis is not empty"):
        restoring.restore(Home(tmp_path / "trial"), archive, force=False)
    restoring.restore(Home(tmp_path / "trial"), archive, force=True)
    assert len(engine.runs(kind="turn", status="completed")) == 4
