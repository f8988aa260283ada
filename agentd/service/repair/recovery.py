"""Repairs the private Redis's log, when it fails its checksums or Redis has refused it.

A torn or holey tail was never synced, so it is cut off in silence. After any other damage the records are mended, and
the runs that may have acted are held, on a socket that the roles do not know: none can repeat its work in the meantime.
"""

import logging
import os
import re
import shutil
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from agentd.durable import Engine, Run, mending
from agentd.durable.log import known_synced
from agentd.service import build, connection, migrations, private_redis
from agentd.service.app import App
from agentd.service.backup import holding
from agentd.service.repair import aof, checksums, manifest, store
from agentd.storage.config import Settings
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

BAD_SNAPSHOT = re.compile("Wrong RDB checksum|Internal error in RDB|Error reading the RDB")
BAD_LOG = re.compile(f"reading the append only file|BUG REPORT|{BAD_SNAPSHOT.pattern}")
MAX_REPAIRS = 3  # a snapshot without its checksum, then no snapshot, and one to spare
MAX_WRITES = 10**9  # more than a missing file can have held
SOCKET = "recovery.sock"
log = logging.getLogger(__name__)


class Damage(BaseModel):
    """Kept in a file from before the log is changed until the runs are held, so that a crash skips neither."""

    copy_path: Path
    lost: int = 0  # bytes
    is_file_missing: bool = False
    until: float = 0  # the runs that were created from then on have whole records


def prepare(home: Home, settings: Settings) -> None:
    """Call it before each start of the private Redis."""
    pending = home.local / "damage.json"
    for _ in range(MAX_REPAIRS):
        with checksums.lock(home):
            _repair_manifest(home, pending)
            _cut_at_hole(home)
            _repair_log(home, pending)
        if not pending.exists():
            return None
        if _recover(home, settings, Damage.model_validate_json(pending.read_bytes())):
            return pending.unlink()
    raise private_redis.refusal(home)


def _repair_manifest(home: Home, pending: Path) -> None:
    if fault := manifest.check(home.local):
        damage = _load_or_begin(home, pending)
        if fault.is_file_missing:
            damage.is_file_missing, damage.until = True, time.time()
        write_atomically(pending, damage.model_dump_json())
        manifest.rebuild(home.local)
        if fault.is_file_missing:  # a new file may get the name and the inode of the missing one
            checksums.forget(home)


def _cut_at_hole(home: Home) -> None:
    """Unsynced blocks reach the disk in any order, and the others read as zeros. Redis would load those in a value."""
    files = aof.files(home.local)
    for number, file in enumerate(files, 1):
        synced = max(known_synced(home.local, file), checksums.summed(home, file))
        with file.open("rb") as opened:
            opened.seek(synced)
            tail = opened.read()
        for zeros in re.finditer(rb"\0+", tail):
            follows_write = zeros.start() == 0 or tail.endswith(b"\r\n", 0, zeros.start())
            if (synced + zeros.end()) % aof.SECTOR == 0 and (follows_write or len(zeros[0]) >= aof.SECTOR):
                for later in files[number:]:
                    os.truncate(later, 0)
                os.truncate(file, synced + zeros.start())
                return


def _repair_log(home: Home, pending: Path) -> None:
    complaint = private_redis.server_log(home)
    checks = {file: checksums.check(home, file) for file in aof.files(home.local)}
    is_whole = all(check.is_whole for check in checks.values())
    if is_whole and not BAD_LOG.search(complaint):
        if not checks:  # a new log may get the name and the inode of one that has vanished
            checksums.forget(home)
        return
    parts, until = {}, None
    for number, (file, check) in enumerate(checks.items(), 1):
        part = parts[file] = aof.salvage(bytes(check.log), bool(BAD_SNAPSHOT.search(complaint)), check.bad_blocks)
        # What has a checksum was written in full. A rewrite begins a new file before the last one is synced.
        is_last = number == len(checks) or (
            ".incr." in file.name and not any(later.log for later in list(checks.values())[number:])
        )
        if check.missing or (part.torn_at is not None and not is_last):
            part.lost += check.missing + (0 if part.torn_at is None else len(check.log) - part.torn_at)
            part.next_run = None
        until = part.next_run if part.lost or until is None else until
    if (lost := sum(part.lost for part in parts.values())) or not is_whole:
        damage = _load_or_begin(home, pending)
        if lost:
            damage.lost, damage.until = damage.lost + lost, max(damage.until, until or time.time())
        write_atomically(pending, damage.model_dump_json())
    changed = [file for file, part in parts.items() if part.lost or part.has_gaps or checks[file].corrected]
    for file in changed:
        write_atomically(file, bytes(parts[file].kept))
    checksums.forget(home)
    for file, part in parts.items():
        if part.torn_at is not None and file not in changed:
            os.truncate(file, part.torn_at)  # which needs no room on the disk


def _load_or_begin(home: Home, pending: Path) -> Damage:
    """A repair begins with a copy of the log."""
    if pending.exists():
        return Damage.model_validate_json(pending.read_bytes())
    (folder := home.local / f"damaged-{time.time_ns()}").mkdir()
    for file in (*aof.files(home.local), *home.local.glob("appendonlydir/*.manifest")):
        shutil.copy(file, folder)
    return Damage(copy_path=folder)


def _recover(home: Home, settings: Settings, damage: Damage) -> bool:
    """Returns whether Redis accepted the repaired log."""
    url = f"{connection.redis_url(home, settings).rpartition('/')[0]}/{SOCKET}"
    settings = settings.model_copy(update={"redis_url": url})
    with ExitStack() as stack:
        if not private_redis.start(home, settings, stack, "--unixsocket", SOCKET):
            return False
        redis = stack.enter_context(connection.client(home, settings))
        migrations.update_repaired(home, redis)
        is_lost = damage.lost or damage.is_file_missing
        outcome = _mend(build.build(home, settings), damage) if is_lost else "It was put right, and nothing was lost."
        text = f"Redis's log was damaged, so check the disk. {outcome} The log as it was is in {damage.copy_path}."
        log.warning("%s", text)
        store.record(redis, text)
    return True


def _mend(app: App, damage: Damage) -> str:
    """Returns what the owner is told of it."""
    text = f"{damage.lost:,} bytes could not be read, and all the rest was kept."
    if damage.is_file_missing:
        text = "One of its files is missing, with all that it held. `agentd restore FILE --force` brings back a backup."
    if dropped := mending.mend(app.engine, MAX_WRITES if damage.is_file_missing else damage.lost):
        text += f" Runs that were lost with those bytes: {dropped}."
    if held := holding.hold(app, partial(_in_doubt, damage.until)):
        text += f" Work that may already have been done is held ({len(held)} in all): see `agentd held`."
    return text


def _in_doubt(until: float, engine: Engine) -> list[Run]:
    """The live runs that may have taken a step whose record is lost. Even one that is asleep would take it again."""
    due = engine.due_by(until)

    def is_early(run: Run) -> bool:
        return run.created < until or _slot_time(run) < until

    runs = holding.live_runs(engine)
    return [
        run
        for run in filter(is_early, runs)
        if run.status != "waiting" or run.id in due or mending.has_begun(engine, run)
    ]


def _slot_time(run: Run) -> float:
    """When a schedule's slot, or the run of any kind that it started, was due."""
    stored = run.input
    due = stored.get("due") if isinstance(stored, dict) else None
    return due if isinstance(due, int | float) else float("inf")
