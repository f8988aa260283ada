"""Backups, what a restore holds, and archives that must be refused."""

import gzip
import io
import json
import os
import tarfile
import threading
import time
from contextlib import closing, contextmanager
from itertools import count
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.durable import Kind
from agentd.durable.schedules import Schedules, Timetable
from agentd.errors import UserError
from agentd.loop.erasing import erase
from agentd.loop.models import DELIVERY
from agentd.safety.history import History
from agentd.safety.secrets import Secrets
from agentd.service import build, offline
from agentd.service.backup import store
from agentd.service.backup.restoring import restore
from agentd.service.backup.saving import save
from agentd.service.models import PROBE
from agentd.storage.files import write_atomically
from agentd.storage.home import Home
from tests.support.functions import Bench
from tests.support.harness import Daemon, until
from tests.support.scripted.model import call, say


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AGENTD_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "old")).create()
    return home


@contextmanager
def opened(home):
    with offline.redis_running(home, build.load_settings(home)):
        yield build.connect(home)


def contents(archive):
    with tarfile.open(archive) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isreg()}


def test_a_backup_taken_under_load_restores_and_what_slept_in_it_wakes(fresh, tmp_path):
    fresh.start()
    bench, gate, enough = Bench(fresh), threading.Event(), threading.Event()
    name = bench.define("ctx.wait_for('morning')\nctx.sleep(seconds=0.1)\nctx.notify('slept well')", chat="main")
    bench.asleep(sleeper := bench.start(name))
    fresh.use(call("schedule", at="2090-01-01T00:00", say="future reminder"), "main")
    fresh.model.script("slow", say("slow answer", gate=gate))
    for conversation in ("released", "superseded"):
        fresh.send(conversation, "slow")
    until(lambda: len(fresh.model.seen("slow")) == 2)

    def load(conversation):
        for number in count():
            fresh.ask(conversation, f"message {number}")
            fresh.app.feed.archive()
            (fresh.workspace / "skills/churn.md").write_text(str(number))
            if enough.is_set():
                return

    threads = [threading.Thread(target=load, args=[f"busy-{number}"]) for number in range(3)]
    for thread in threads:
        thread.start()
    until(lambda: len(fresh.replies("busy-2")) > 1)
    save(fresh.home, archive := tmp_path / "backup.tar.gz", secrets=False)
    enough.set()
    for thread in threads:
        thread.join()
    with pytest.raises(UserError, match="agentd stop"):
        restore(fresh.home, archive, force=True)
    fresh.kill()
    gate.set()

    (folder := tmp_path / "elsewhere").mkdir()
    with closing(Daemon(folder, fresh.model)) as new:
        assert "`agentd held`" in new.cli("restore", archive).stdout
        engine = new.start().app.engine
        new.heard("released", "is held")
        assert "agentd held" in str(new.http("GET", "/api/status")[1]["problems"])
        assert new.ask("superseded", "go on") == "slow answer"
        assert "slow answer" not in new.replies("released")
        assert new.cli("held", "release", "--all").returncode == 0
        new.heard("released", "slow answer")

        # Morning comes for the function, and the years pass for the reminder.
        (slot,) = (run for run in engine.runs(kind="slot") if run.input["name"].startswith("reminder"))
        assert (slot.status, engine.get(sleeper).status) == ("waiting", "waiting")
        engine.query("ZADD", "due", 0, slot.id)
        Bench(new).emit("morning")
        new.heard("main", "future reminder")

        until(lambda: not engine.runs(kind="turn", status="queued") + engine.runs(kind="turn", status="running"))
        for conversation in ("busy-0", "busy-1", "busy-2"):
            said = [message["text"] for message in new.messages(conversation) if not message.get("notice")]
            assert said == [text for number in range(len(said) // 2) for text in (f"message {number}", "ok")]
            assert len(said) == 2 * len(engine.runs(500, kind="turn", conversation=conversation))
        assert History(new.home).log(f"functions/{name}.py")
        new.heard("main", "slept well")


def test_what_fell_due_is_held_but_keeps_neither_schedules_nor_replies_waiting(home, tmp_path):
    work = Kind("work", object, object)
    with opened(home) as app, app.engine.batch() as tx:
        Schedules(app.engine).set(tx, "hourly", Timetable(every=3600), PROBE)
        overdue, asleep = tx.spawn(work, None, at=time.time() + 0.2), tx.spawn(work, None, at=time.time() + 3600)
        unsent = tx.spawn(DELIVERY, None, key="route:telegram:1")
    with opened(home) as app:
        app.engine.query("ZADD", "due", 0, app.engine.runs(kind="slot")[0].id, 0, overdue)
    save(home, archive := tmp_path / "backup.tar.gz", secrets=False)
    _, held, _ = restore(new := Home(tmp_path / "new"), archive, force=False)
    assert sorted(run.kind for run in held) == ["delivery", "probe", "work"]
    assert {overdue, unsent} < {run.id for run in held}
    with opened(new) as app:
        engine = app.engine
        assert engine.get(asleep).status == engine.runs(kind="slot")[0].status == "waiting"
        assert Schedules(engine).next("hourly") > time.time()
        reply = engine.spawn(DELIVERY, None, key="route:telegram:1")
        assert engine.call("tick", 1)[1::2] == [reply]
        engine.retry(unsent)
        assert engine.query("LRANGE", "line:route:telegram:1", 0, -1) == [reply, unsent]


CONFIG = """\ufeffmax_steps = 7\r
# token = "SECRET-in-a-comment"\r
openai_url = "https://me:SECRET@models.example"\r
[Telegram]\r
Token = "SECRET-1"\r
owners = [1]\r
"""
SERVERS = {
    "a": {"command": "serve", "args": ["-y", "--api-key", "SECRET", "--token=SECRET", "postgres://me:SECRET@db/x"]},
    "b": {"command": "serve", "env": {"ANY": "SECRET-2", "GRANTED": "${NAME}", "DEBUG": "1", "PASSWORD": "1234"}},
    "c": {"url": "https://mcp.example/mcp?k=SECRET", "headers": {"X": "Bearer SECRET", "Y": "Bearer ${NAME}"}},
    "d": {"url": "https://mcp.example/s/SECRET0123456789abcdefghij/mcp", "description": "token counts"},
    "e": {"url": "https://mcp.example/mcp", "readonly": ["get_key"], "timeout": 5},
}


def test_secrets_go_in_only_on_request_and_a_forced_restore_loses_nothing(home, tmp_path):
    home.config.write_text(CONFIG, newline="")
    (home.root / "config.toml~").write_text(CONFIG)
    (home.root / "mcp.json").write_text(json.dumps({"mcpServers": SERVERS}))
    home.secrets.write_text('{"NAME": "SECRET-3"}')
    home.token.write_text("SECRET-4")
    (home.root / "sign-ins.json").write_text('{"chatgpt": {"tokens": {"access": "SECRET-9"}}}')
    others = {"secret-grants.json", "distilled.json", "forgotten.json", "mcp/a/state", "outputs/a.txt"}
    for name in others:
        write_atomically(home.root / name, "{}")
    (home.workspace / "link").symlink_to(home.secrets)
    notes = save(home, plain := tmp_path / "plain.tar.gz", secrets=False)
    assert "Telegram.Token" in notes[0]
    assert {f"home/{name}" for name in others} < set(contents(plain))
    assert not [name for name, content in contents(plain).items() if b"SECRET" in content]
    restore(new := Home(tmp_path / "new"), plain, force=False)
    assert (build.load_settings(new).max_steps, build.load_settings(new).telegram.owners) == (7, ["1"])
    servers = json.loads((new.root / "mcp.json").read_text())["mcpServers"]
    assert list(servers["b"]["env"].values()) == ["${MCP_B_ENV_ANY}", "${NAME}", "1", "${MCP_B_ENV_PASSWORD}"]
    assert (servers["e"], servers["c"]["headers"]["Y"]) == (SERVERS["e"], "Bearer ${NAME}")

    save(home, whole := tmp_path / "whole.tar.gz", secrets=True)
    assert whole.stat().st_mode & 0o077 == 0
    (new.workspace / "newer.txt").write_text("newer")
    with pytest.raises(UserError, match="--force"):
        restore(new, whole, force=False)
    *_, replaced = restore(new, whole, force=True)
    assert (replaced / "workspace/newer.txt").read_text() == "newer"
    assert not (new.workspace / "newer.txt").exists()
    restore(new, plain, force=True)
    assert (new.token.read_text(), build.load_settings(new).telegram.token) == ("SECRET-4", "SECRET-1")
    assert "SECRET-9" in (new.root / "sign-ins.json").read_text()


def test_files_come_back_as_they_were_with_their_paths(home, tmp_path):
    odd = home.workspace / os.fsdecode(b"caf\xe9 " + b"x" * 120)
    odd.write_bytes(b"\0\xff")
    odd.chmod(0o750)
    os.mkfifo(home.workspace / "pipe")
    (home.workspace / "empty").mkdir()
    (home.workspace / "__pycache__").mkdir()
    os.utime(odd, (1, 1))
    with opened(home) as app:
        app.engine.query("SET", "picture", json.dumps({"path": f"{home.outputs}/a.png"}))
    save(home, archive := tmp_path / "backup.tar.gz", secrets=False)
    restore(new := Home(tmp_path / 'n"ew'), archive, force=False)
    copy = new.workspace / odd.name
    assert (copy.read_bytes(), copy.stat().st_mode) == (b"\0\xff", odd.stat().st_mode)
    assert {*os.listdir(home.workspace)} - {*os.listdir(new.workspace)} == {"pipe", "__pycache__"}  # noqa: PTH208
    with opened(new) as app:
        assert copy.stat().st_mtime == 1
        assert json.loads(app.engine.query("GET", "picture"))["path"] == f"{new.outputs}/a.png"


def test_an_archive_that_is_damaged_newer_or_leads_outside_changes_nothing(home, tmp_path):
    save(home, good := tmp_path / "good.tar.gz", secrets=False)
    (outside := tmp_path / "outside").mkdir()

    def altered(*extra, **replaced):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as tar:
            for name, content in (contents(good) | replaced).items():
                (member := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(member, io.BytesIO(content))
            for name, type in extra:
                member = tarfile.TarInfo(name)
                member.type, member.linkname = type, str(outside)
                tar.addfile(member)
        return out.getvalue()

    whole, link = good.read_bytes(), ("home/workspace/link", tarfile.SYMTYPE)
    cases = [b"", b"not an archive", whole[:-4], whole[: len(whole) // 2], whole[:-8] + b"\0" * 8]
    cases += [altered((name, tarfile.REGTYPE)) for name in ("home/../../outside/x", f"{outside}/x", "home/local/x")]
    cases += [altered(link, ("home/workspace/link/x", type)) for type in (tarfile.REGTYPE, tarfile.SYMTYPE)]
    cases += [altered(("home/outputs", tarfile.SYMTYPE)), altered(("home/x", tarfile.LNKTYPE))]
    cases += [altered(**{"redis.jsonl": b'{"key": 1}\n'})]
    newer = altered(**{"manifest.json": b'{"format": 3}'})
    before = sorted(home.root.rglob("*"))
    for case in (*cases, newer):
        (bad := tmp_path / "bad.tar.gz").write_bytes(case)
        with pytest.raises(UserError, match="format 3.*Upgrade" if case is newer else "Nothing was changed"):
            restore(home, bad, force=True)
        assert (sorted(home.root.rglob("*")), list(outside.iterdir())) == (before, [])


def test_no_daemon_starts_on_half_a_restore(home, tmp_path, monkeypatch):
    save(home, archive := tmp_path / "backup.tar.gz", secrets=False)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(store, "load", lambda *_: 1 / 0)
        restore(home, archive, force=True)
    with pytest.raises(UserError, match="restore has not finished"), opened(home):
        pass
    restore(home, archive, force=True)
    with opened(home) as app:
        assert not app.engine.runs()


texts = st.text(st.characters(codec="utf-8"), max_size=8)


@settings(max_examples=15)
@given(st.dictionaries(texts, texts, min_size=1), st.floats(allow_nan=False))
def test_every_kind_of_value_survives_the_round_trip(redis, pairs, score):
    def state():
        read = redis.get("a"), redis.hgetall("b"), redis.smembers("c"), redis.lrange("d", 0, -1), redis.xrange("f")
        return *read, redis.zrange("e", 0, -1, withscores=True), redis.ttl("a") > 0, redis.ttl("b")

    redis.flushall()
    redis.set("a", min(pairs), ex=30 * 86400)
    redis.hset("b", mapping=pairs)
    redis.sadd("c", *pairs)
    redis.rpush("d", *pairs, *pairs)
    redis.zadd("e", dict.fromkeys(pairs, score))
    redis.xadd("f", pairs)
    before, (_, lines) = state(), store.snapshot(redis)
    redis.flushall()
    store.load(redis, map(store.Record.model_validate_json, lines))
    assert state() == before


@pytest.mark.parametrize("local", ["local", "machines/one"])
def test_the_last_good_secrets_are_in_no_backup_and_do_not_outlast_a_restore(tmp_path, local):
    (home := Home(tmp_path / "home", tmp_path / "home" / local)).create()
    save(home, earlier := tmp_path / "earlier.tar.gz", secrets=True)
    Secrets(home).set("KEY", "hunter2-value")
    save(home, later := tmp_path / "later.tar.gz", secrets=False)
    assert b"hunter2-value" not in gzip.decompress(later.read_bytes())
    if local == "local":
        restore(home, earlier, force=True)
        assert not [copy for copy in home.local.glob("last-good/*") if "hunter2-value" in copy.read_text()]


def test_a_secret_whose_copies_are_being_erased_is_in_no_plain_backup(home, tmp_path):
    core, secret, forgotten = SimpleNamespace(home=home), "hunter2-value", "the old address"
    tx = SimpleNamespace(spawn=lambda *_, **__: "")  # no worker takes them up, so both stay pending
    erase(core, tx, secret, "[secret KEY]")
    erase(core, tx, forgotten)
    for secrets in (False, True):
        save(home, archive := tmp_path / f"{secrets}.tar.gz", secrets)
        content = gzip.decompress(archive.read_bytes()).decode(errors="replace")
        assert (secret in content, forgotten in content) == (secrets, True)
