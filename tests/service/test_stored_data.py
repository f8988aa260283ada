"""Every key and file has one owner, and only stores talk to Redis."""

import ast
import re
from pathlib import Path

import pytest

import agentd
from agentd.storage.catalogue import FILES, KEYS
from tests.support.scripted.model import call

SOURCE = Path(agentd.__file__).parent
RAW_ATTRIBUTES = {"query", "redis", "require"}
RAW_CLIENTS = {"Redis", "StrictRedis", "from_url"}
# These handle the server or its data as a whole, not the keys of a feature.
WHOLE_SERVER = (
    "service/build.py",
    "service/connection.py",
    "service/private_redis.py",
    "service/backup/",
    "service/repair/",
)


def raw_calls(source):
    """The lines that use the engine's or a batch's raw commands, or import a Redis client."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id=holder) | ast.Attribute(attr=holder), attr=name):
                is_raw = name in RAW_ATTRIBUTES or name == "call"
                if name == "redis" or (is_raw and holder.lstrip("_") in ("engine", "tx", "batch")):
                    yield node.lineno
            case ast.ImportFrom(module=str(module), names=names) if module.partition(".")[0] == "redis":
                if RAW_CLIENTS & {alias.name for alias in names}:
                    yield node.lineno
            case ast.Import(names=names) if any(alias.name.partition(".")[0] == "redis" for alias in names):
                yield node.lineno


def may_use_redis(path):
    is_store = "store" in (*path.parts, path.stem) or path.stem == "migrations"
    return is_store or str(path).startswith(("durable/", *WHOLE_SERVER))


def test_only_the_engine_and_stores_talk_to_redis():
    paths = [path.relative_to(SOURCE) for path in sorted(SOURCE.rglob("*.py"))]
    outside = [path for path in paths if not may_use_redis(path)]
    assert not [f"{path}:{line}" for path in outside for line in raw_calls((SOURCE / path).read_text())]


@pytest.mark.parametrize(
    ("source", "is_raw"),
    [
        ("self.engine.query('GET', 'x')", True),
        ("ask = app.engine.query", True),
        ("ctx.tx.redis('SET', 'x', 1)", True),
        ("tx.require('EXISTS', 'x')", True),
        ("core.engine.redis.pubsub()", True),
        ("from redis.asyncio import Redis", True),
        ("import redis", True),
        ("from redis import RedisError", False),
        ("url.query", False),
    ],
)
def test_raw_calls_are_recognised(source, is_raw):
    assert bool(list(raw_calls(source))) == is_raw


def test_every_key_and_file_of_a_used_daemon_is_in_the_catalogue(daemon, chat):
    daemon.use(call("bash", command="seq 100000"), chat)
    daemon.use(call("remember", note=f"{chat} likes tea"), chat)
    daemon.http("POST", "/api/console/link")
    keys = daemon.app.engine.redis.keys()
    files = [str(path.relative_to(daemon.home.root)) for path in daemon.home.root.rglob("*") if path.is_file()]
    assert f"chat:{chat}" in keys
    assert "workspace/MEMORY.md" in files
    assert not [key for key in keys if sum(family.matches(key) for family in KEYS) != 1]
    lasting = [file for file in files if not Path(file).name.startswith(".")]  # not a write in progress
    assert not [file for file in lasting if not any(family.matches(file) for family in FILES)]


def test_the_catalogue_names_only_owners_and_models_that_exist():
    source = "\n".join(path.read_text() for path in SOURCE.rglob("*.py"))
    classes = set(re.findall(r"^class (\w+)", source, re.MULTILINE))
    for family in (*KEYS, *FILES):
        assert (SOURCE / family.owner).is_dir(), family
        assert set(re.findall(r"`([A-Z]\w+)`", family.holds)) <= classes, family
