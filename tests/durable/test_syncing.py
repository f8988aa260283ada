"""What is on disk when, with a Redis that leaves the syncing of its log to the engine."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from agentd.durable import Engine
from agentd.durable.log import Log
from agentd.durable.syncing import NotSynced, deferred
from agentd.service import connection, offline, private_redis
from agentd.service.repair import aof
from agentd.storage.config import Settings
from agentd.storage.home import Home
from tests.support.harness import until
from tests.support.rig import Rig

SETTINGS = Settings(timezone="UTC")


class Disk:
    """Notes what each sync covers."""

    def __init__(self, home, monkeypatch):
        self.home, self.syncs, self.synced, self.before = home, 0, {}, lambda: None
        monkeypatch.setattr(os, "fdatasync", self.sync)

    def sync(self, descriptor):
        found = os.fstat(descriptor)
        self.before()
        self.syncs += 1
        self.synced[found.st_ino] = found.st_size

    def holds(self, text):
        files = aof.files(self.home.local)
        return any(text.encode() in file.read_bytes()[: self.synced.get(file.stat().st_ino, 0)] for file in files)


@pytest.fixture
def store(tmp_path, monkeypatch):
    (home := Home(tmp_path / "home")).create()
    with ExitStack() as stack:
        assert private_redis.start(home, SETTINGS, stack, "--appendfsync", "no")
        if not (home.local / "appendonlydir").exists():
            pytest.skip("Before version 7, Redis syncs by itself")
        redis = stack.enter_context(connection.client(home, SETTINGS))
        engine = Engine(redis, log=Log(home.local))
        rig = Rig(redis, SimpleNamespace(engine=engine))
        yield SimpleNamespace(
            home=home, redis=redis, engine=engine, rig=rig, disk=Disk(home, monkeypatch), stop=stack.close
        )


def test_a_batch_a_write_and_what_others_wrote_are_on_disk_and_nothing_is_synced_twice(store):
    store.engine.emit("first")
    assert store.disk.holds("first")
    store.engine.query("SET", "second", 1)
    assert store.disk.holds("second")
    store.redis.set("third", 1)
    assert not store.disk.holds("third")
    store.engine.sync()
    store.engine.sync()
    assert (store.disk.holds("third"), store.disk.syncs) == (True, 3)


def test_a_step_waits_for_the_disk_unless_it_says_otherwise(store):
    def work(ctx):
        ctx.step("think", lambda: store.engine.emit("spent") or "thought", sync=False)
        seen = [ctx.step("read", store.disk.holds, "spent", sync=False)]
        seen += [ctx.step("note", store.disk.holds, "thought")]
        return [*seen, ctx.step("payment", store.disk.holds, "payment", effect=True, sync=False)]

    assert store.rig.ended(store.rig.start(work)).result == [False, True, True]
    assert store.disk.holds("[false,true,true]")


def test_deferred_batches_share_one_sync_which_fails_if_one_of_them_is_gone(store):
    for key in ("first", "second"):
        with deferred(), store.engine.batch(once=key) as tx:
            tx.emit(key)
    store.engine.syncer.confirm(["first", "second"])
    assert (store.disk.holds("second"), store.disk.syncs) == (True, 1)
    with pytest.raises(NotSynced):
        store.engine.syncer.confirm(["first", "lost"])


def test_threads_that_wait_together_share_a_sync(store):
    gate = threading.Event()
    store.disk.before = gate.wait
    with ThreadPoolExecutor(10) as pool:
        done = [pool.submit(store.engine.emit, f"event-{number}-") for number in range(10)]
        try:
            until(lambda: store.redis.get("events") == "10")
            assert not any(each.done() for each in done)
        finally:
            gate.set()
    assert all(store.disk.holds(f"event-{number}-") for number in range(10))
    assert store.disk.syncs <= 2


def test_a_failed_sync_stops_the_effect_and_fails_until_the_log_is_written_anew(store):
    def fail():
        store.disk.before = lambda: None
        raise OSError(errno.EIO, "Input/output error")

    effects = []
    id = store.rig.start(lambda ctx: ctx.step("pay", effects.append, 1, effect=True))
    store.disk.before = fail
    store.redis.config_set("rdb-key-save-delay", 10_000_000)  # holds up the rewrite
    store.rig.runner.execute(id)
    assert not effects
    with pytest.raises(NotSynced):
        store.engine.emit("refused")
    store.redis.config_set("rdb-key-save-delay", 0)
    store.redis.config_set("appendonly", "no")  # ends the slow rewrite
    store.redis.config_set("appendonly", "yes")
    until(lambda: not any(".1.incr" in file.name for file in aof.files(store.home.local)))
    store.engine.emit("accepted")
    assert store.disk.holds("accepted")


@pytest.mark.parametrize("is_last", [False, True])
def test_a_run_goes_back_to_a_checkpoint_that_redis_confirmed_and_lost(store, is_last):
    calls = []

    def work(ctx):
        ctx.step("first", calls.append, "first", sync=False)
        if len(calls) == 1:
            store.redis.hdel(f"steps:{ctx.run.id}", "first")
        if not is_last:
            ctx.step("second", lambda: None, sync=False)

    assert store.rig.ended(store.rig.start(work)).status == "completed"
    assert calls == ["first", "first"]


@pytest.mark.parametrize("is_synced", [False, True])
def test_a_hole_is_damage_only_in_what_was_synced(store, is_synced):
    store.engine.query("SET", "kept", 1)
    store.redis.set("holey", "x" * 5000)
    store.redis.set("later", 1)
    if is_synced:
        store.engine.sync()
    store.stop()
    with (file := aof.files(store.home.local)[-1]).open("r+b") as log:
        # Inside a value, a synced hole shows only by a checksum.
        log.seek(file.read_bytes().index(b"*3\r\n$3\r\nSET\r\n$5\r\nholey") if is_synced else 512)
        log.write(bytes(1024 - log.tell()))
    with offline.redis_running(store.home, SETTINGS), connection.client(store.home, SETTINGS) as redis:
        assert redis.mget("kept", "holey", "later") == ["1", None, "1" if is_synced else None]
    assert bool(list(store.home.local.glob("damaged-*"))) == is_synced
