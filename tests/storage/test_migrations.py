"""The migration runner, with real processes that are killed."""

import json
import multiprocessing
import os
import signal
from itertools import count

import pytest
from redis import Redis
from redis.connection import AbstractConnection

from agentd.durable import Engine
from agentd.durable.presence import Presence
from agentd.errors import UserError
from agentd.service.migrations import STEPS, update
from agentd.storage.files import write_atomically
from agentd.storage.home import FORMAT, Home
from agentd.storage.migrations import Migration, migrate, pending
from tests.support.harness import until

SLOT = {"name": "daily", "kind": {"name": "reminder", "version": 1}, "input": {"version": 7}}
SUBSCRIPTION = {"kind": "function", "version": "1", "id": "doorbell"}


def double(home, redis, tx):
    tx.set("number", int(redis.get("number")) * 2)
    write_atomically(home.root / "notes.txt", (home.root / "notes.txt").read_text().upper())


EXAMPLES = [
    Migration("double", double, keys=lambda redis: ["number"], files=["*.txt"]),
    Migration("add", lambda home, redis, tx: tx.incr("number"), keys=lambda redis: ["number"]),
]


def older(folder, redis):
    home = Home(folder)
    write_atomically(home.format, "1\n")
    (home.root / "notes.txt").write_text("notes")
    redis.flushall()
    redis.mset({"format": 1, "number": 10})
    redis.hset("schedules", "daily", json.dumps(SLOT))
    redis.hset("run:slot", "input", json.dumps(SLOT))
    redis.zadd("runs:kind:slot", {"slot": 0})
    redis.hset("subscribers:bell", "doorbell", json.dumps(SUBSCRIPTION))
    return home


def migrate_until_killed(home, socket, moment):
    """Every command to Redis and every sync of a file is a moment at which to die."""
    moments = count()

    def fatal(function):
        def wrapped(*arguments, **options):
            if next(moments) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return wrapped

    os.fsync = fatal(os.fsync)
    AbstractConnection.send_packed_command = fatal(AbstractConnection.send_packed_command)
    migrate(home, Redis(unix_socket_path=socket, decode_responses=True, protocol=2), [*STEPS, *EXAMPLES])


def start(home, redis, moment=None):
    arguments = home, redis.connection_pool.connection_kwargs["path"], moment
    process = multiprocessing.get_context("fork").Process(target=migrate_until_killed, args=arguments)
    process.start()
    return process


def assert_migrated_once(home, redis):
    assert redis.mget("format", "number") == [str(FORMAT), "21"]
    assert (home.format.read_text(), (home.root / "notes.txt").read_text()) == (f"{FORMAT}\n", "NOTES")
    for stored in (redis.hget("schedules", "daily"), redis.hget("run:slot", "input")):
        assert json.loads(stored) == SLOT | {"kind": "reminder"}
    assert json.loads(redis.hget("subscribers:bell", "doorbell")) == {"kind": "function", "id": "doorbell"}

    def copied(step):
        files = home.root.glob(f"replaced-*-{step}/redis.jsonl")
        return {row["key"]: row["value"] for file in files for row in map(json.loads, file.read_text().splitlines())}

    assert {copy.read_text() for copy in home.root.glob("replaced-*/notes.txt")} == {"notes"}
    assert (copied("double"), copied("add")) == ({"number": "10"}, {"number": "20"})
    assert copied("kind-names")["schedules"] == {"daily": json.dumps(SLOT)}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_migration_that_is_killed_at_any_moment_goes_on_and_applies_each_step_once(tmp_path, redis):
    left = set()
    for moment in count():
        home = older(tmp_path / str(moment), redis)
        (process := start(home, redis, moment)).join()
        left.add(len(pending(redis, [*STEPS, *EXAMPLES])))
        migrate(home, redis, [*STEPS, *EXAMPLES])
        assert_migrated_once(home, redis)
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
    assert left == set(range(len(STEPS) + len(EXAMPLES) + 1))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_that_start_together_migrate_once(tmp_path, redis):
    home = older(tmp_path, redis)
    for process in [start(home, redis) for _ in range(4)]:
        process.join()
        assert process.exitcode == 0
    assert_migrated_once(home, redis)


def test_a_step_that_fails_is_named_and_stores_nothing(tmp_path, redis):
    home = older(tmp_path, redis)
    with pytest.raises(UserError, match="migration broken failed"):
        migrate(home, redis, [Migration("broken", lambda home, redis, tx: (tx.incr("number"), int("x")))])
    assert redis.get("number") == "10"


def test_data_is_not_migrated_under_an_older_daemon_but_is_right_after_its_death(tmp_path, redis):
    home = older(tmp_path, redis)
    Presence(Engine(redis)).beat("worker", "elsewhere:1", 60)
    with redis.pubsub() as worker:
        worker.subscribe("interrupts")
        until(worker.get_message)
        with pytest.raises(UserError, match="agentd stop"):
            update(home, redis)
        assert redis.get("format") == "1"
    until(lambda: not redis.pubsub_numsub("interrupts")[0][1])
    update(home, redis)
    assert not pending(redis, STEPS)


@pytest.mark.parametrize(("stamp", "advice"), [(FORMAT + 1, "Upgrade agentd"), ("x", "damaged")])
def test_only_a_newer_format_asks_for_an_upgrade(tmp_path, redis, stamp, advice):
    home = older(tmp_path, redis)
    redis.set("format", stamp)
    with pytest.raises(UserError, match=advice):
        update(home, redis)
    assert home.format.read_text() == "1\n"
