"""One SQLite file: each path as last seen, what each turn changed, and the contents, stored once by digest."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from agentd.errors import UserError
from agentd.loop.feature import Undoable
from agentd.storage.config import Settings
from agentd.storage.disk import lacks_room, reserve_of
from agentd.storage.erasure import Erasure
from agentd.workbench.undo.models import NOT_KEPT, Change, Turn, Version, same

CHUNK_BYTES = 2**22
PAGE_BYTES = 4096  # at most what SQLite adds to a small chunk
DIGEST_LENGTH = 32
COMMIT_BYTES = 2**26  # so that SQLite's log stays small
MIN_BYTES = 10**7  # allowed even on a disk that is short of space, so that a small workspace is covered
MAX_TURNS = 2000
SCHEMA = """
PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = 8000000; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS chunks (digest TEXT PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS files (folder BLOB, name BLOB, version TEXT, size INTEGER, unchecked INTEGER,
    PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unchecked ON files (unchecked) WHERE unchecked;
CREATE TABLE IF NOT EXISTS roots (path BLOB PRIMARY KEY, refusal TEXT, measured REAL);
CREATE TABLE IF NOT EXISTS turns (id TEXT PRIMARY KEY, at REAL, turn TEXT, report TEXT);
CREATE TABLE IF NOT EXISTS changes (turn TEXT, path BLOB, before TEXT, after TEXT, doubt TEXT,
    PRIMARY KEY (turn, path)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS actions (turn TEXT, action TEXT);
"""
BELOW = "folder >= ? AND folder < ?"
HAS_CHANGES = "(EXISTS (SELECT 1 FROM changes WHERE turn = turns.id) OR id IN (SELECT turn FROM actions))"
INTERLEAVED = "someone else changed it between this turn's changes"


class UndoStore:
    """Call everything inside `locked`. Paths are stored as bytes, since a file's name need not be text."""

    db: sqlite3.Connection
    slice_seconds = 0.05  # how long a first walk or a search keeps the store from other work

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.path = folder / "undo.db"
        self.settings = settings
        self.max_bytes = settings.undo.max_mb * 10**6
        self._opened: tuple[int, int] | None = None
        self._uncommitted = 0
        self._has_pruned = False
        self._known_room = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One transaction, among all threads and processes. It is on disk when the block ends."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                self._connect()
                self._has_pruned, self._known_room = False, 0
                with self.db:
                    yield
            except sqlite3.Error as error:
                if lacks_room(error, self.folder):  # a run waits out this OSError, and fails on a UserError
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path)) from None
                raise UserError(f"Undo cannot use its store: {error}. Free space, or delete {self.folder}.") from None

    def give_way(self) -> None:
        """Call it between two slices, since a freed lock goes to whoever asks first."""
        time.sleep(0.002)

    def _connect(self) -> None:
        """Open the database, and open it anew after a fork or once the owner has deleted it."""
        if not self.path.exists() or self._opened != (os.getpid(), self.path.stat().st_ino):
            self.db = sqlite3.connect(self.path, check_same_thread=False)
            self.db.executescript(SCHEMA)
            self._opened = os.getpid(), self.path.stat().st_ino

    def keep(self, file: IO[bytes], size: int) -> str | None:
        """Store a file's content and return its digests, or None if there is no room."""
        if size > self.max_bytes // 2:
            return None
        if not self._fits(size) and not self._has_pruned:
            self._has_pruned = True
            self.prune(size)
        digests = []
        for _ in range(0, size, CHUNK_BYTES):
            chunk = file.read(min(size, CHUNK_BYTES))
            digest = hashlib.sha256(chunk).hexdigest()[:DIGEST_LENGTH]
            if not self.db.execute("SELECT 1 FROM chunks WHERE digest = ?", [digest]).fetchone():
                if not self._fits(len(chunk)):
                    return None
                self.db.execute("INSERT INTO chunks VALUES (?, ?)", [digest, chunk])
                self._uncommitted += len(chunk)
                self._known_room -= len(chunk) + PAGE_BYTES
            if self._uncommitted > COMMIT_BYTES:
                self.db.commit()
                self._uncommitted = 0
            digests.append(digest)
        return "".join(digests)

    def _fits(self, size: int) -> bool:
        """Measuring the room costs more than storing a small file, so one measurement serves for several."""
        if size > self._known_room:
            room = self.room()
            self._known_room = min(room, CHUNK_BYTES)
            return size <= room
        return True

    def chunks(self, version: Version) -> Iterator[bytes]:
        for digest in _digests(version):
            yield from (data for (data,) in self.db.execute("SELECT data FROM chunks WHERE digest = ?", [digest]))

    def used(self) -> int:
        pages, free, size = (
            self.db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * size)

    def room(self) -> int:
        """The bytes that may still be stored.

        Undo may use half of the disk reserve, so that it still covers a command that clears a full disk.
        """
        disk = shutil.disk_usage(self.folder)
        reserve = reserve_of(disk.total, self.settings.limits.disk_reserve_mb)
        used, spare = self.used(), disk.free - reserve // 2
        spare -= min(spare // 2, COMMIT_BYTES)  # SQLite's log holds a second copy of what was just stored
        return min(self.max_bytes - used, max(spare, min(MIN_BYTES - used, disk.free // 8)))

    def version(self, path: str) -> Version | None:
        row = self.db.execute("SELECT version, unchecked FROM files WHERE folder = ? AND name = ?", _key(path))
        return next((_load(*each) for each in row), None)

    def stamps(self, folder: str) -> dict[str, str]:
        """The `Version.stamp` of each thing in a folder, by its name."""
        rows = self.db.execute(
            "SELECT name, json_extract(version, '$[5]') FROM files WHERE folder = ?", _range(folder)[:1]
        )
        return {os.fsdecode(name): stamp for name, stamp in rows}

    def below(self, folder: str) -> dict[str, Version]:
        rows = self.db.execute(f"SELECT folder, name, version, unchecked FROM files WHERE {BELOW}", _range(folder))
        return {os.fsdecode(above + name): _load(version, unchecked) for above, name, version, unchecked in rows}

    def size_below(self, folder: str) -> int:
        return int(self.db.execute(f"SELECT total(size) FROM files WHERE {BELOW}", _range(folder)).fetchone()[0])

    def set_version(self, path: str, version: Version | None) -> None:
        if version:
            row = *_key(path), json.dumps(version), version.size if version.is_kept else 0, version.unchecked
            self.db.execute("REPLACE INTO files VALUES (?, ?, ?, ?, ?)", row)
        else:
            self.db.execute("DELETE FROM files WHERE folder = ? AND name = ?", _key(path))

    def mark_checked(self, root: str) -> None:
        update = f"UPDATE files INDEXED BY unchecked SET unchecked = 0 WHERE unchecked AND {BELOW}"
        self.db.execute(update, _range(root))

    def roots(self) -> dict[str, tuple[str, float]]:
        """Each folder that was measured: why it is not covered, if it is not, and when that was decided."""
        return {os.fsdecode(path): (why, at) for path, why, at in self.db.execute("SELECT * FROM roots")}

    def set_root(self, root: str, refusal: str) -> None:
        self.db.execute("REPLACE INTO roots VALUES (?, ?, ?)", [os.fsencode(root), refusal, time.time()])

    def forget_root(self, root: str) -> None:
        self.db.execute(
            "DELETE FROM roots WHERE path = ? OR path >= ? AND path < ?", [os.fsencode(root), *_range(root)]
        )
        self.db.execute(f"DELETE FROM files WHERE {BELOW}", _range(root))

    def add_change(self, turn: str, change: Change) -> None:
        """A turn's changes to one path merge into one, from the first version to the last."""
        key = [turn, os.fsencode(change.path)]
        for row in self.db.execute("SELECT * FROM changes WHERE turn = ? AND path = ?", key).fetchall():
            earlier = _change(row)
            doubt = earlier.doubt or change.doubt or ("" if same(earlier.after, change.before) else INTERLEAVED)
            change = change._replace(before=earlier.before, doubt=doubt)
        if same(change.before, change.after):
            self.db.execute("DELETE FROM changes WHERE turn = ? AND path = ?", key)
        else:
            versions = json.dumps(change.before), json.dumps(change.after)
            self.db.execute("REPLACE INTO changes VALUES (?, ?, ?, ?, ?)", [*key, *versions, change.doubt])

    def changes(self, turn: str, limit: int = -1) -> list[Change]:
        rows = self.db.execute("SELECT * FROM changes WHERE turn = ? ORDER BY path LIMIT ?", [turn, limit])
        return list(map(_change, rows))

    def has_changes_below(self, folder: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM changes WHERE path >= ? AND path < ?", _range(folder)).fetchone())

    def count(self, turn: str) -> int:
        return int(self.db.execute("SELECT count(*) FROM changes WHERE turn = ?", [turn]).fetchone()[0])

    def add_action(self, turn: str, action: Undoable) -> None:
        self.db.execute("INSERT INTO actions VALUES (?, ?)", [turn, json.dumps(vars(action))])

    def actions(self, turn: str) -> dict[int, Undoable]:
        rows = self.db.execute("SELECT rowid, action FROM actions WHERE turn = ? ORDER BY rowid", [turn])
        return {id: Undoable(**json.loads(action)) for id, action in rows}

    def remove_action(self, id: int) -> None:
        self.db.execute("DELETE FROM actions WHERE rowid = ?", [id])

    def save_turn(self, turn: Turn, report: str | None = None) -> None:
        self.db.execute(
            "INSERT INTO turns VALUES (?1, ?2, ?3, ?4) "
            "ON CONFLICT DO UPDATE SET at = ?2, turn = ?3, report = coalesce(?4, report)",
            [turn.id, turn.at, json.dumps(turn.model_dump()), report],
        )

    def turn(self, id: str) -> Turn | None:
        row = self.db.execute("SELECT turn FROM turns WHERE id = ?", [id]).fetchone()
        return Turn(**json.loads(row[0])) if row else None

    def turns(self) -> list[Turn]:
        """Those that changed something, newest first."""
        rows = self.db.execute(f"SELECT turn FROM turns WHERE {HAS_CHANGES} ORDER BY at DESC")
        return [Turn(**json.loads(turn)) for (turn,) in rows]

    def report(self, id: str) -> str | None:
        return next((report for (report,) in self.db.execute("SELECT report FROM turns WHERE id = ?", [id])), None)

    def prune(self, needed: int = 0) -> None:
        """Drop expired turns, then the oldest until `needed` bytes fit. The newest is never dropped for room."""
        rows = self.db.execute("SELECT id, at FROM turns ORDER BY at DESC").fetchall()
        kept = [id for id, at in rows if at > time.time() - self.settings.undo.keep][:MAX_TURNS]
        while True:
            for table, column in (("turns", "id"), ("changes", "turn"), ("actions", "turn")):
                others = f"{column} NOT IN (SELECT value FROM json_each(?))"
                self.db.execute(f"DELETE FROM {table} WHERE {others}", [json.dumps(kept)])
            self._drop_unused_chunks()
            if self.room() >= needed or len(kept) <= 1:
                break
            kept = kept[: len(kept) * 2 // 3]
        self.db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")

    def search(self, erasure: Erasure, after: int) -> tuple[set[str], int | None]:
        """The chunks of text files that hold the text, from a row on, and the row to go on from if time ran out."""
        found, deadline = set(), time.monotonic() + self.slice_seconds
        text = "iif(instr(substr(data, 1, 8000), x'000000'), x'', data)"
        with closing(self.db.execute(f"SELECT rowid, digest, {text} FROM chunks WHERE rowid > ?", [after])) as rows:
            for row, digest, data in rows:
                if erasure.found_in(data):
                    found.add(digest)
                if time.monotonic() > deadline:
                    return found, row
        return found, None

    def erase(self, erasure: Erasure, found: set[str]) -> None:
        """Drop the chunks that were found. A file that still holds the text is copied again later."""

        def without_copy(text: str) -> str:
            version = (fields := json.loads(text)) and Version(*fields)
            is_found = version and not found.isdisjoint(_digests(version))
            return json.dumps(version._replace(content=NOT_KEPT, stamp="")) if is_found else text

        self.db.create_function("without_copy", 1, without_copy)
        if found:
            for table, column in (("files", "version"), ("changes", "before")):
                self.db.execute(f"UPDATE {table} SET {column} = without_copy({column})")
            self.db.executemany("DELETE FROM chunks WHERE digest = ?", [[digest] for digest in found])
            self.db.execute("UPDATE roots SET measured = ?", [time.time()])  # so that each is walked again
        for (text,) in self.db.execute("SELECT turn FROM turns").fetchall():
            turn = Turn(**json.loads(text))
            self.save_turn(turn.model_copy(update={"title": erasure.text(turn.title)}))
        self.db.create_function("holds", 1, lambda text: erasure.found_in(str(json.loads(text or "null"))))
        self.db.execute("UPDATE turns SET report = NULL WHERE holds(report)")
        self.db.execute("DELETE FROM actions WHERE holds(action)")
        self.db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")

    def _drop_unused_chunks(self) -> None:
        unused = {digest for (digest,) in self.db.execute("SELECT digest FROM chunks")}
        versions = "SELECT version FROM files UNION ALL SELECT before FROM changes UNION ALL SELECT after FROM changes"
        for (text,) in self.db.execute(versions):
            if text != "null":
                unused.difference_update(_digests(Version(*json.loads(text))))
        self.db.executemany("DELETE FROM chunks WHERE digest = ?", [[digest] for digest in unused])


def _digests(version: Version) -> list[str]:
    content = version.content if version.kind == "file" and version.is_kept else ""
    return [content[start : start + DIGEST_LENGTH] for start in range(0, len(content), DIGEST_LENGTH)]


def _key(path: str) -> list[bytes]:
    folder, _, name = os.fsencode(path).rpartition(b"/")
    return [folder + b"/", name]


def _range(folder: str) -> list[bytes]:
    """The bounds of all that starts with `folder/`: "0" is the character after "/"."""
    return [os.fsencode(f"{folder}/"), os.fsencode(f"{folder}0")]


def _load(text: str, unchecked: int) -> Version:
    return Version._make([*json.loads(text)[:-1], bool(unchecked)])


def _change(row: tuple[str, bytes, str, str, str]) -> Change:
    before, after = (fields and Version(*fields) for fields in map(json.loads, row[2:4]))
    return Change(os.fsdecode(row[1]), before, after, row[4])
