"""Brings older data up to date, in ordered steps that can be killed at any moment and run again."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock
from redis import Redis, ResponseError, WatchError
from redis.client import Pipeline

from agentd.errors import UserError, explain
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import FORMAT, REPLACED, Home

PROGRESS = "migrations"  # a hash from each step's name to COPIED or DONE
COPIED, DONE = "copied", "done"
READ = {
    "string": ("GET",),
    "hash": ("HGETALL",),
    "set": ("SMEMBERS",),
    "list": ("LRANGE", 0, -1),
    "zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    "stream": ("XRANGE", "-", "+"),
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Migration:
    """One step. `apply` reads from the client and writes to the transaction, which is stored exactly once.

    After a kill `apply` is called again, so it must write files atomically and accept one that it has already changed.
    """

    name: str  # stored, so never change it
    apply: Callable[[Home, Redis, Pipeline], None]
    keys: Callable[[Redis], Sequence[str]] = lambda redis: ()  # those that it changes
    files: Sequence[str] = ()  # glob patterns, relative to the home, of those that it changes


def pending(redis: Redis, steps: Sequence[Migration]) -> list[Migration]:
    progress: Any = redis.hgetall(PROGRESS)
    return [step for step in steps if progress.get(step.name) != DONE]


def is_current(home: Home) -> bool:
    return not home.exists() or read_text(home.format).strip() == str(FORMAT)


def initialize(home: Home, redis: Redis, steps: Sequence[Migration]) -> None:
    """Stamp an empty store. It needs no steps, unless the files of the home are older."""
    done = steps if is_current(home) else ()
    with redis.pipeline() as tx:
        tx.watch("format")  # type: ignore[no-untyped-call]
        if not tx.exists("format"):
            tx.multi()
            tx.set("format", FORMAT)
            for step in done:
                tx.hset(PROGRESS, step.name, DONE)
            with suppress(WatchError):  # another machine was first
                tx.execute()


def migrate(home: Home, redis: Redis, steps: Sequence[Migration], stamp: str = str(FORMAT)) -> None:
    """Machines share the home, so its lock covers them all. It also ends with a process that is killed."""
    with FileLock(home.root / "migration.lock"):
        # First, so that an older agentd refuses data that is half migrated.
        redis.set("format", stamp)
        if not is_current(home):
            write_atomically(home.format, f"{FORMAT}\n")
        for step in pending(redis, steps):
            try:
                _run(home, redis, step)
            except (OSError, ValueError, LookupError, TypeError, ResponseError) as error:
                raise UserError(
                    f"The migration {step.name} failed: {explain(error)} It goes on at the next start. Copies of what"
                    f" it changes are in the folders {home.root / REPLACED}*."
                ) from error


def _run(home: Home, redis: Redis, step: Migration) -> None:
    if not redis.hexists(PROGRESS, step.name):
        _copy(home, redis, step)
        redis.hset(PROGRESS, step.name, COPIED)
    with redis.pipeline() as tx:
        step.apply(home, redis, tx)
        tx.hset(PROGRESS, step.name, DONE)
        tx.execute()
    log.info("Migrated the stored data: %s", step.name)


def _copy(home: Home, redis: Redis, step: Migration) -> None:
    folder = home.root / f"{REPLACED}{time.strftime('%Y%m%d-%H%M%S')}-{step.name}"
    if lines := [line for key in step.keys(redis) if (line := _dump(redis, key))]:
        write_atomically(folder / "redis.jsonl", "".join(lines))
    for file in (file for pattern in step.files for file in home.root.glob(pattern)):
        if file.is_file() and not file.is_symlink():
            write_atomically(copy := folder / file.relative_to(home.root), file.read_bytes())
            shutil.copystat(file, copy)


def _dump(redis: Redis, key: str) -> str:
    if (kind := str(redis.type(key))) not in READ:
        return ""
    command, *arguments = READ[kind]
    value = redis.execute_command(command, key, *arguments)  # type: ignore[no-untyped-call]
    return json.dumps({"key": key, "type": kind, "value": value}, default=sorted) + "\n"
