"""Brings a backup back. The whole archive is unpacked and checked before anything is replaced."""

import gzip
import json
import os
import shutil
import tarfile
import tempfile
import time
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from redis import Redis

from agentd.durable import Engine, Run
from agentd.durable.presence import Presence
from agentd.errors import UserError
from agentd.service import build, connection, migrations, offline
from agentd.service.backup import (
    FILES,
    MANIFEST,
    RECORDS,
    SECRET_FILES,
    SETTINGS_FILES,
    STAGING,
    Manifest,
    holding,
    is_data,
    store,
)
from agentd.service.backup.store import Record
from agentd.storage import last_good
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import REPLACED, Home, check_format

RUNNING = "agentd is running on this home or its Redis. Stop it on every machine with `agentd stop` first."
BESIDE = ".from-backup"
MAX_MANIFEST_BYTES = 100_000


def restore(home: Home, source: Path, force: bool) -> tuple[Manifest, list[Run], Path | None]:
    """Returns the runs that are held, and the folder with what was replaced."""
    settings = build.load_settings(home)
    with ExitStack() as stack:
        file = stack.enter_context(gzip.open(source))
        if not force and (present := sorted(_data_in(home) - {"config.toml"})):
            raise UserError(f"{home.root} is not empty (it has {present[0]}). Add --force to replace what is there.")
        for folder in (home.root, home.local):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        staged = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=STAGING, dir=home.root)))
        try:
            manifest = _unpack(file, staged, home)
        except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"{source} is damaged or is no backup of agentd ({cause}). Nothing was changed.") from None

        if settings.redis_url:
            try:
                stack.enter_context(FileLock(home.lock).acquire(timeout=0.1))
            except Timeout:
                raise UserError(RUNNING) from None
        elif not stack.enter_context(offline.redis_running(home, settings)):
            raise UserError(RUNNING)
        with connection.reach(home, settings, timeout=None) as redis:
            replaced = _clear(home, redis, force)
            _move_in(home, staged / FILES, replaced, keep=not (force and manifest.secrets))
            store.load(redis, _records(staged, manifest, home))
            home.create()
            migrations.update_restored(home, redis)
            held = holding.hold_restored(build.build(home, settings))
            os.sync()
            store.finish_restore(redis)
    return manifest, held, replaced if replaced.exists() else None


def _data_in(home: Home) -> set[str]:
    return {path.name for path in home.root.glob("*") if is_data(path.name) and path != home.local}


def _unpack(file: gzip.GzipFile, staged: Path, home: Home) -> Manifest:
    links: dict[Path, str] = {}
    with tarfile.open(fileobj=file, mode="r|") as archive:
        manifest = _manifest(archive)
        for member in islice(archive, 1, None):
            top, *rest = parts = member.name.split("/")
            is_ours = member.name == RECORDS or (top == FILES and rest and is_data(rest[0]))
            if not is_ours or {"", ".", ".."} & set(parts):
                raise ValueError(f"it holds {member.name!r}, which is not part of a home")
            (path := staged / member.name).parent.mkdir(0o700, parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
                path.chmod(member.mode & 0o777 | 0o700)
            elif member.issym() and len(rest) > 1:
                links[path] = member.linkname
            elif member.isreg() and (content := archive.extractfile(member)):
                with path.open("xb") as out:
                    shutil.copyfileobj(content, out)
                path.chmod(member.mode & 0o777)
                os.utime(path, (member.mtime, member.mtime))
            else:
                raise ValueError(f"{member.name!r} is of a kind that no backup holds")
    while file.read(1 << 20):  # the checksum is at the very end
        pass
    if not (staged / RECORDS).is_file() or sum(1 for _ in _records(staged, manifest, home)) != manifest.keys:
        raise ValueError("records are missing")
    if not (stamp := read_text(staged / FILES / "format")):
        raise ValueError("its format is missing")
    check_format(stamp, "The backup")
    for context in (staged / FILES).glob("conversations/*/context.jsonl"):
        rows = (store.relocate(row, manifest.home, str(home.root)) for row in read_text(context).split("\n"))
        write_atomically(context, "\n".join(rows))
    # Last, when every folder is a real one, so that nothing is written through a link.
    for path, target in links.items():
        if path.exists():
            raise ValueError(f"{path.name!r} is both a link and a file or folder")
        path.symlink_to(target)
    return manifest


def _manifest(archive: tarfile.TarFile) -> Manifest:
    first = archive.next()
    if not (first and first.name == MANIFEST and first.isreg() and (content := archive.extractfile(first))):
        raise ValueError("it has no manifest")
    fields: Any = json.loads(content.read(MAX_MANIFEST_BYTES))
    check_format(str(fields["format"]), "The backup")  # first, since a newer manifest may have other fields
    return Manifest.model_validate(fields)


def _records(staged: Path, manifest: Manifest, home: Home) -> Iterator[Record]:
    with (staged / RECORDS).open(encoding="utf-8", newline="\n") as lines:
        for line in lines:
            record = Record.model_validate_json(store.relocate(line, manifest.home, str(home.root)))
            yield record if manifest.home == str(home.root) else store.without_thinking(record)


def _clear(home: Home, redis: Redis, force: bool) -> Path:
    """Empty Redis. Returns the folder that keeps its old records."""
    connection.check_durability(redis)
    if any(Presence(Engine(redis)).counts().values()):
        raise UserError(f"{RUNNING} After a crash, wait 12 seconds.")
    replaced = home.root / f"{REPLACED}{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    _, lines = store.snapshot(redis)
    if store.has_data(lines):
        if not force:
            raise UserError("Redis is not empty. Add --force to replace all that its database holds.")
        write_atomically(replaced / RECORDS, "".join(f"{line}\n" for line in lines))
    store.begin_restore(redis)
    return replaced


def _move_in(home: Home, files: Path, replaced: Path, keep: bool) -> None:
    """`keep` leaves the settings and secrets that are here. The address of Redis stays in any case."""
    present = _data_in(home)
    kept = present & {*SECRET_FILES, *SETTINGS_FILES} if keep else set()
    for key, url in tomllib.loads(read_text(home.config) + "\n").items():
        if key.lower() == "redis_url":
            build.save_settings(Home(files), {"redis_url": url})
    for name in present - kept:
        last_good.forget(home, name)
        replaced.mkdir(0o700, exist_ok=True)
        (home.root / name).rename(replaced / name)
    for name in _data_in(Home(files)):
        (files / name).rename(home.root / (name + BESIDE if name in kept else name))
    for index in home.local.glob("recall-*"):  # made from the files that have just gone
        index.unlink()
