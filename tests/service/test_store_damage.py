"""A damaged or vanished store."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentd.durable import Handler, Kind
from agentd.durable.runner import Runner
from agentd.durable.schedules import Schedules
from agentd.errors import UserError
from agentd.service import build, connection, offline, private_redis
from agentd.service.repair import aof, checksums, losses
from agentd.storage.config import Settings
from agentd.storage.home import PACKAGE, Home
from tests.support.channeling import Pocket
from tests.support.harness import until
from tests.support.scripted.model import call
from tests.support.scripted.telegram import ScriptedTelegram

WORK, SETTINGS = Kind("work", object, object), Settings(timezone="UTC")


def command(*words):
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)


WRITES = [command(b"HSET", b"key", b"field%d" % number, b"v" * 7 * number) for number in range(6)]
TRANSACTIONS = [command(b"MULTI") + write + command(b"EXEC") for write in WRITES]
LOG = b"".join(TRANSACTIONS)


def test_a_log_cut_off_at_any_byte_is_only_torn():
    for size in range(len(LOG) + 1):
        for zeros in (b"", bytes(50)):
            found = aof.salvage(LOG[:size] + zeros)
            assert not found.lost
            assert found.kept == b"".join(WRITES[: LOG[:size].count(command(b"EXEC"))])


def test_no_flipped_bit_passes_for_a_torn_tail_or_costs_more_than_one_write():
    for place in range(len(LOG)):
        for bit in range(8):
            (log := bytearray(LOG))[place] ^= 1 << bit
            found = aof.salvage(bytes(log))
            assert found.torn_at is None, (place, bit)
            assert sum(write in found.kept for write in WRITES) >= len(WRITES) - 1, (place, bit)


@given(st.integers(0, len(LOG) - 200), st.binary(max_size=60))
def test_what_is_salvaged_is_a_whole_log(place, garbage):
    kept = bytes(aof.salvage(LOG[:place] + garbage + LOG[place + len(garbage) :]).kept)
    assert kept.endswith(WRITES[-1])
    assert aof.salvage(kept) == aof.Salvage(bytearray(kept))


@pytest.fixture
def home(tmp_path):
    (home := Home(tmp_path / "home")).create()
    return home


@contextmanager
def opened(home):
    with offline.redis_running(home, SETTINGS):
        connection.check_redis(home, SETTINGS, strictly=True)
        app = build.build(home, SETTINGS)
        with app.engine.redis:
            yield app


def damage(home, change, part=-1):
    file = aof.files(home.local)[part]
    before = file.read_bytes()
    after = change(before)
    assert after != before
    file.write_bytes(after)
    return after


def execute(app, id, handler):
    app.engine.handlers[WORK.name] = Handler(WORK, lambda ctx, _: handler(ctx))
    Runner(app.engine, "one", lease=30).execute(id)


@pytest.mark.parametrize(
    "broken",
    [b"*3\r\n$3\r\nSET\r\n%6\r\nmiddle", b"*3\r\n$3\r\nSEU\r\n$6\r\nmiddle", b"*3\r\n$3\r\nSET\r\n$9999999\r\nm"],
)
def test_damage_in_the_middle_keeps_what_follows_holds_what_may_have_acted_and_is_reported(home, broken):
    later = time.time() + 3600
    with opened(home) as app:
        spawn = app.engine.spawn
        finished, asleep, unbegun = spawn(WORK, None), spawn(WORK, None), spawn(WORK, None, at=later)
        execute(app, asleep, lambda ctx: (ctx.step("pay", str, effect=True), ctx.sleep_until(later)))
        app.engine.query("SET", "middle", 1)
        execute(app, finished, lambda ctx: ctx.step("pay", str, effect=True))
        reminder, queued = spawn(WORK, None, at=later), spawn(WORK, None)
    log = damage(home, lambda log: log.replace(b"*3\r\n$3\r\nSET\r\n$6\r\nmiddle", broken))
    with opened(home) as app:
        statuses = [app.engine.get(id).status for id in (finished, asleep, unbegun, reminder, queued)]
        assert statuses == ["completed", "held", "waiting", "waiting", "queued"]
        assert "held (1 in all)" in losses.problems(app)[0]
    assert log in [copy.read_bytes() for copy in home.local.glob("damaged-*/*")]


def test_a_lost_block_leaves_no_line_stuck_and_no_run_unreadable(home):
    with opened(home) as app:
        first = app.engine.spawn(WORK, None, key="line")
        app.engine.query("SET", "from", 1)
        execute(app, first, lambda ctx: None)
        app.engine.spawn(WORK, "lost with the block")
        second = app.engine.spawn(WORK, None, key="line")
        app.engine.emit("ping")

    def zero(log):
        start = log.rindex(b"*", 0, log.index(b"\r\nLREM\r\n"))
        end = log.index(b"lost with the block")
        return log[:start] + bytes(end - start) + log[end:]

    damage(home, zero)
    with opened(home) as app:
        assert {run.id for run in app.engine.runs()} == {first, second}
        app.engine.emit("ping")
        if app.engine.get(second).status == "held":
            app.engine.retry(second)
        execute(app, second, lambda ctx: None)
        assert app.engine.get(second).status == "completed"
        assert "lost with those bytes: 1" in losses.problems(app)[0]


@pytest.mark.parametrize("tail", [b"*3\r\n$3\r\nSE", bytes(100), command(b"MULTI") + command(b"DEL", b"kept")])
def test_a_torn_tail_is_cut_off_in_silence(home, tail):
    with opened(home) as app:
        app.engine.query("SET", "kept", 1)
        queued = app.engine.spawn(WORK, None)
    damage(home, lambda log: log + tail)
    with opened(home) as app:
        assert app.engine.query("GET", "kept") and app.engine.get(queued).status == "queued"
        assert not losses.problems(app)


def test_the_zeros_that_a_full_disk_leaves_between_two_writes_are_no_damage(home):
    with opened(home) as app:
        queued = app.engine.spawn(WORK, None)

    def with_gap(log):
        log += b"" if len(log) % 512 else WRITES[0]
        return log + bytes(-len(log) % 4096) + command(b"SET", b"later", b"1")

    damage(home, with_gap)
    checksums.update(home)
    with opened(home) as app:
        assert app.engine.query("GET", "later") and app.engine.get(queued).status == "queued"
        assert not losses.problems(app)


@pytest.mark.parametrize(
    ("old", "new", "left"), [(b"value", b"velue", "velue"), (b"\x00\x05early", b"\x63\x05early", None)]
)
def test_a_damaged_snapshot_is_kept_if_it_can_be_read(home, old, new, left):
    with opened(home) as app:
        redis = app.engine.redis
        redis.set("early", "value")
        redis.config_set("aof-use-rdb-preamble", "yes")
        redis.bgrewriteaof()
        until(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
        redis.set("late", 1)
    damage(home, lambda log: log.replace(old, new), part=0)
    with opened(home) as app:
        assert app.engine.redis.mget("early", "late") == [left, "1"]
        assert "damaged" in losses.problems(app)[0]


@pytest.mark.parametrize(
    ("change", "left", "told"),
    [
        (lambda log: log.replace(b"Friday", b"Fridax"), ["Friday", "kept"], "nothing was lost"),
        (lambda log: log.replace(b"Friday", b"Monday"), [None, "kept"], "could not be read"),
        (lambda log: log.removesuffix(command(b"SET", b"last", b"kept")), ["Friday", None], "could not be read"),
    ],
)
def test_damage_that_redis_would_load_is_found_by_the_checksums(home, change, left, told):
    with opened(home) as app:
        app.engine.query("SET", "day", "Friday")
        checksums.update(home)
        app.engine.query("SET", "padding", "." * aof.BLOCK)
        app.engine.query("SET", "last", "kept")
    checksums.update(home)
    damage(home, change)
    for _ in range(2):
        with opened(home) as app:
            assert app.engine.redis.mget("day", "last") == left
            assert told in losses.problems(app)[0]
    assert len(list(home.local.glob("damaged-*"))) == 1


def test_a_log_that_redis_has_rewritten_is_not_taken_for_damaged(home):
    with opened(home) as app:
        app.engine.query("SET", "padding", "." * aof.BLOCK)
        checksums.update(home)
        app.engine.query("DEL", "padding")
        app.engine.redis.bgrewriteaof()
        until(lambda: not app.engine.redis.info("persistence")["aof_rewrite_in_progress"])
    with opened(home) as app:
        assert not losses.problems(app)


@pytest.fixture
def telegram(fresh):
    with ScriptedTelegram() as server:
        yield Pocket(fresh, {"telegram": server}).side("telegram")


def test_the_owner_hears_of_damage_and_of_a_vanished_store_in_chat_and_status(fresh, telegram):
    def problems():
        return str(fresh.http("GET", "/api/status")[1]["problems"])

    fresh.start()
    assert "Redis" not in problems()
    (_, paired), (former, unpaired) = telegram.paired(), telegram.paired()
    telegram.heard("Paired.", paired)
    fresh.app.channels.remove(f"telegram:{former}")
    fresh.use(call("schedule", at="2099-01-01T09:00", say="Still here"), "main")
    fresh.stop()
    damage(fresh.home, lambda log: log.replace(b"Still here", b"Still hera", 1))
    fresh.start()
    fresh.heard("main", "log was damaged")
    assert "log was damaged" in problems()
    assert "Still here" in str([slot.input for slot in Schedules(fresh.app.engine).all()])

    fresh.stop()
    shutil.rmtree(fresh.home.local)
    fresh.start()
    fresh.heard("main", "Redis was empty")
    assert "Redis was empty" in problems()
    telegram.heard("Redis was empty", paired)
    assert "Redis" not in str(telegram.texts(unpaired) + fresh.replies(telegram.route(unpaired)))


def test_a_server_that_is_still_loading_is_waited_for(home):
    with opened(home):
        pass
    damage(home, lambda log: log + command(b"INCR", b"count") * 300_000)
    with subprocess.Popen(private_redis.command(home), cwd=home.local) as server:

        def is_ready():
            with suppress(connection.NotRunning):
                connection.check_redis(home, SETTINGS, strictly=True)
                return True

        try:
            until(is_ready)
        finally:
            server.kill()


def test_a_private_server_that_is_too_old_is_refused(fresh):
    oldest = "from agentd.service import connection; connection.OLDEST_REDIS = (99, 0); import agentd.__main__"
    ended = subprocess.run(
        [sys.executable, "-c", oldest, "run"], env=fresh.env, capture_output=True, text=True, timeout=40
    )
    assert ended.returncode and "is too old" in ended.stderr


def test_redis_6_does_not_take_the_log_of_a_later_version_for_an_empty_store(tmp_path, monkeypatch):
    (home := Home(tmp_path)).create()
    with offline.redis_running(home, SETTINGS):
        (home.local / "appendonlydir").mkdir(exist_ok=True)
        (home.local / "appendonly.aof").touch()
        monkeypatch.setattr(connection.Redis, "info", lambda *_: {"redis_version": "6.0.16"})
        with pytest.raises(UserError, match="Upgrade Redis"):
            connection.check_redis(home, SETTINGS)


def test_no_command_is_newer_than_the_oldest_redis():
    newer = "ZMSCORE|MINID|GETDEL|GETEX|SMISMEMBER|B?LMOVE|[HZ]RAND(FIELD|MEMBER)"
    newer += "|ZRANGESTORE|XAUTOCLAIM|NOMKSTREAM|P?EXPIRETIME"
    pattern = re.compile(rf"""["']({newer}|BYSCORE|[EP]XAT|GT|LT)["']|(?i:\.({newer})\()|XRANGE.*["']\(""")
    sources = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.lua")]
    assert not [(file.name, found[0]) for file in sources if (found := pattern.search(file.read_text()))]


@pytest.mark.parametrize(
    ("pattern", "change", "left", "told"),
    [
        ("*.manifest", None, ["1", "2"], "nothing was lost"),
        ("*.manifest", lambda text: b"", ["1", "2"], "nothing was lost"),
        ("*.manifest", lambda text: text.replace(b"seq", b"s\xffq"), ["1", "2"], "nothing was lost"),
        ("*.manifest", lambda text: text.splitlines(keepends=True)[0], ["1", "2"], "nothing was lost"),
        ("*.manifest", lambda text: text.replace(b"2.incr", b"3.incr"), ["1", "2"], "nothing was lost"),
        ("*.base.*", None, [None, "2"], "files is missing"),
        ("*.incr.*", None, ["1", None], "files is missing"),
    ],
)
def test_a_damaged_manifest_is_rebuilt_and_a_missing_file_is_reported(home, pattern, change, left, told):
    with opened(home) as app:
        redis = app.engine.redis
        redis.set("early", 1)
        redis.bgrewriteaof()
        until(lambda: not redis.info("persistence")["aof_rewrite_in_progress"])
        redis.set("late", 2)
    if not (folder := home.local / "appendonlydir").exists():
        pytest.skip("Before version 7, Redis keeps its log in one file")
    (file,) = folder.glob(pattern)
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    for _ in range(2):
        with opened(home) as app:
            assert app.engine.redis.mget("early", "late") == left
            assert told in losses.problems(app)[0]
    assert len(list(home.local.glob("damaged-*"))) == 1
