"""A SQLite FTS5 index of the memory files and the conversations. It is derived from them, and may be deleted."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from filelock import FileLock

from agentd.errors import DiskFull, UserError
from agentd.memory import words
from agentd.memory.logs import FOLDER as LOGS
from agentd.memory.logs import MEMORY, Logs, stamp_of
from agentd.memory.messages import FOLDER, Active, Messages
from agentd.memory.notes import DATED, Note, day_of, digest
from agentd.storage import disk
from agentd.storage.erasure import Erasure

T = TypeVar("T")
VERSION = 4  # raise it when the schema, `words.indexed` or the parsing of messages changes
SPAN = 2**32  # a note's id is `file id * SPAN + position in the file`, so neighbours have adjacent ids
FIRST_LOG = 2**24  # the memory files have ids from here on and conversations below, so a search can skip those
NOTES_TIMEOUT = 0.5  # seconds that `read_notes` waits for an update
LINES_PER_BATCH = 5000
COMMIT_INTERVAL = 0.5
PAGES_PER_MERGE = 200
POLL_INTERVAL = 0.005  # for the lock
MAX_PATTERN_LENGTH = 100
FORGOTTEN = "forgotten"  # the row of `files` that tracks forgotten.json
LAG_SECONDS = 600  # how long after a message its file may still change
SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    BEGIN;
    CREATE TABLE files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, stamp TEXT, size INTEGER DEFAULT 0);
    CREATE TABLE progress (file INTEGER PRIMARY KEY, lines INTEGER, offset INTEGER, last_line TEXT);
    CREATE TABLE notes (id INTEGER PRIMARY KEY, line INTEGER, text TEXT, at TEXT, outside INTEGER, role TEXT);
    CREATE TABLE scan AS SELECT 0.0 AS at, NULL AS folder;
    CREATE VIRTUAL TABLE words USING fts5(text, day, content='', prefix={words.PREFIX}, tokenize='{words.TOKENIZER}');
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
SELECT = f"SELECT notes.id, name, line, text, at, outside, role FROM notes JOIN files ON files.id = notes.id / {SPAN}"
ADD_FILE = """INSERT OR IGNORE INTO files (id, name)
    SELECT coalesce(max(id), ?2) + 1, ?1 FROM files WHERE id >= ?2 AND id < ?3"""
STAMPS = "SELECT name, stamp FROM files"
NO_CONVERSATION = f"name < '{FOLDER}/' OR name >= '{FOLDER}0'"  # as two ranges, which the index on names serves
CONVERSATIONS = f"SELECT name FROM files WHERE name >= '{FOLDER}/' AND name < '{FOLDER}0'"
LISTED = "name IN (SELECT value FROM json_each(?))"
AMONG = "id IN (SELECT value FROM json_each(?))"
WORDS = f"id, indexed(text), date_words(at) FROM notes WHERE {AMONG} ORDER BY id"


def load(db: sqlite3.Connection, where: str, *values: object) -> dict[int, Note]:
    rows = db.execute(f"{SELECT} WHERE {where} ORDER BY notes.id", values)
    return {id: Note(file, line, text, at, bool(outside), role) for id, file, line, text, at, outside, role in rows}


def holding(db: sqlite3.Connection, erasure: Erasure) -> dict[int, Note]:
    """SQLite rules out most rows much faster than Python can, but it ignores case only in ASCII."""
    db.create_function("holds", 1, erasure.found_in)
    pattern = f"%{erasure.fragment[:MAX_PATTERN_LENGTH].encode('ascii', 'replace').decode()}%"
    return load(db, "(text LIKE ? OR length(text) != length(CAST(text AS BLOB))) AND holds(text)", pattern)


def span(db: sqlite3.Connection, file: str) -> tuple[int, int]:
    """The lowest and highest id that a file's notes can have."""
    (id,) = db.execute("SELECT id FROM files WHERE name = ?", [file]).fetchone() or [0]
    return id * SPAN, (id + 1) * SPAN - 1


class Index:
    def __init__(self, logs: Logs, messages: Messages, active: Active | None = None) -> None:
        self.logs = logs
        self.active = active
        self.messages = messages
        self.path = logs.home.local / f"recall-{VERSION}.sqlite"
        self._writer = ThreadPoolExecutor(1)
        self._logs_stamp = ""  # of their folder, when `read_notes` last had the index updated

    def read(
        self, query: Callable[[sqlite3.Connection], T], timeout: float | None = None, thorough: bool = False
    ) -> tuple[T, bool]:
        """The query's result, and whether the index was up to date within `timeout`. If not, indexing goes on.

        Only a `thorough` read checks the files of conversations that have had no recent message.
        """
        try:
            return self._read(query, timeout, thorough)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise UserError(f"Cannot use the search index {self.path}: {error}.") from None
        with self._lock():
            self.path.unlink(missing_ok=True)
        return self._read(query, timeout, thorough)

    def _read(self, query: Callable[[sqlite3.Connection], T], timeout: float | None, thorough: bool) -> tuple[T, bool]:
        with self._connect() as db:
            is_current = self._scan(db)[1] == self._folder() and not self._changed(db, thorough)
            if not is_current:
                update = self._writer.submit(self._update, thorough)
                try:
                    update.result(timeout)
                    is_current = True
                except TimeoutError:
                    update.cancel()  # drops it only if it is still queued behind another update
            db.execute("BEGIN")
            return query(db), is_current

    def read_notes(self, query: Callable[[sqlite3.Connection], list[Note]]) -> list[Note]:
        """A `read` that is quick enough for every turn: it checks only the logs' folder and the files of the result."""
        stamp = stamp_of(self.logs.path(LOGS))

        def checked(db: sqlite3.Connection) -> tuple[list[Note], bool]:
            notes = query(db)
            stamps = db.execute(f"{STAMPS} WHERE {LISTED}", [json.dumps([note.file for note in notes])])
            stale = {file for file, known in stamps if stamp_of(self.logs.path(file)) != known}
            return [note for note in notes if note.file not in stale], not stale

        if stamp == self._logs_stamp:
            with suppress(sqlite3.DatabaseError), self._connect() as db:
                db.execute("BEGIN")
                notes, is_current = checked(db)
                if is_current and self._has_notes(db):
                    return notes
        # Once is enough even if the update takes longer, since it goes on by itself.
        self._logs_stamp = stamp
        return self.read(checked, NOTES_TIMEOUT)[0][0]

    def _has_notes(self, db: sqlite3.Connection) -> bool:
        return bool(db.execute("SELECT 1 FROM files LIMIT 1").fetchone())

    def update(self) -> None:
        self.read(lambda db: None, thorough=True)

    def scrub(self, erasure: Erasure) -> None:
        """Leave no trace in the file of a text that is gone from the files that it indexes."""
        self.update()
        with self._connect() as db:
            # A conversation is read on from where it was left, which misses a change that keeps its length.
            stale = {id // SPAN for id in holding(db, erasure)}
            with self._lock():
                for id in stale:
                    db.execute("DELETE FROM progress WHERE file = ?", [id])
                    db.execute("UPDATE files SET stamp = '' WHERE id = ?", [id])
                db.commit()
        self.update()
        with self._connect() as db:
            self._merge(db)
            with self._lock():
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _merge(self, db: sqlite3.Connection) -> None:
        """FTS5 keeps the words of deleted rows until it merges them away. This is its `optimize` in short steps."""
        pages = -PAGES_PER_MERGE  # a negative number starts a merge of everything, and a positive one continues it
        while True:
            with self._lock():
                # With a higher minimum, a few newer segments would make FTS5 report that there is nothing to merge.
                db.execute("INSERT INTO words (words, rank) VALUES ('usermerge', 2)")
                before = db.total_changes
                db.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", [pages])
                is_done = db.total_changes - before < 2
                db.commit()
            if is_done:
                return
            pages = PAGES_PER_MERGE
            time.sleep(2 * POLL_INTERVAL)  # so that a search that waits for an update gets the lock

    def _lock(self) -> AbstractContextManager[object]:
        return FileLock(self.path.with_suffix(".lock")).acquire(poll_interval=POLL_INTERVAL)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as db:
                self._prepare(db)
                yield db
        except sqlite3.OperationalError as error:
            if disk.lacks_room(error, self.path.parent):
                raise DiskFull(disk.FULL) from None
            raise

    def _prepare(self, db: sqlite3.Connection) -> None:
        db.create_function("indexed", 1, words.indexed)
        db.create_function("date_words", 1, words.date_words)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
        if not _has_schema(db):
            with FileLock(self.path.with_suffix(".new.lock")):
                if not _has_schema(db):
                    db.executescript(SCHEMA)
                    self._delete_older()

    def _delete_older(self) -> None:
        """An index of an earlier version would keep what is forgotten from now on."""
        for path in self.path.parent.glob("recall-*"):
            if not path.name.startswith(f"{self.path.stem}."):
                path.unlink(missing_ok=True)

    def _folder(self) -> str:
        return stamp_of(self.logs.home.root / FOLDER)

    def _scan(self, db: sqlite3.Connection) -> tuple[float, str | None]:
        """When the last complete update began, and the stamp that the conversations' folder had then."""
        at, folder = db.execute("SELECT at, folder FROM scan").fetchone()
        return at, folder

    def _changed(self, db: sqlite3.Connection, thorough: bool) -> dict[str, str]:
        """The new stamp of each file that has changed, empty if it is gone. The memory files come first."""
        since, folder = self._scan(db)
        if thorough or not self.active or folder is None:
            known, checked = dict(db.execute(STAMPS)), self.messages.files()
        else:
            checked = {self.messages.file(name) for name in self.active(since - LAG_SECONDS)}
            if folder != self._folder():  # conversations have been added or deleted
                checked |= self.messages.files() ^ {file for (file,) in db.execute(CONVERSATIONS)}
            known = dict(db.execute(f"{STAMPS} WHERE {NO_CONVERSATION} OR {LISTED}", [json.dumps(list(checked))]))
        present = self.logs.files() | self.messages.stamps(checked)
        if stamp := stamp_of(self.messages.hidden):
            present[FORGOTTEN] = stamp
        changed = sorted((file for file, stamp in present.items() if known.get(file) != stamp), key=_order)
        return dict.fromkeys(known.keys() - present.keys(), "") | {file: present[file] for file in changed}

    def _update(self, thorough: bool) -> None:
        with self._lock(), self._connect() as db:
            committed, scan = time.monotonic(), (time.time(), self._folder())
            for file, stamp in self._changed(db, thorough).items():
                db.execute(ADD_FILE, [file, *((0, FIRST_LOG) if _order(file)[0] else (FIRST_LOG, 2 * FIRST_LOG))])
                first, last = span(db, file)
                if not stamp:
                    _replace(db, first, last, {})
                    db.execute("DELETE FROM progress WHERE file = ?", [first // SPAN])
                    db.execute("DELETE FROM files WHERE name = ?", [file])
                elif file == FORGOTTEN:
                    self._hide(db)
                elif file.startswith(f"{FOLDER}/"):
                    self._add_messages(db, file, first, last)
                else:
                    self._replace_notes(db, file, first, last)
                db.execute("UPDATE files SET stamp = ? WHERE name = ?", [stamp, file])
                if time.monotonic() - committed > COMMIT_INTERVAL:
                    db.commit()
                    committed = time.monotonic()
            db.execute("UPDATE scan SET at = ?, folder = ?", scan)
            db.commit()

    def _replace_notes(self, db: sqlite3.Connection, file: str, first: int, last: int) -> None:
        notes = [_dated(note) for note in self.logs.notes(file) if not (note.is_heading and file == MEMORY)]
        _replace(db, first, last, dict(enumerate(notes, first)))

    def _add_messages(self, db: sqlite3.Connection, file: str, first: int, last: int) -> None:
        """Go on after the last line that was indexed, or start again if it is no longer where it was."""
        id, forgotten = first // SPAN, self.messages.forgotten()
        stored = db.execute("SELECT lines, offset, last_line FROM progress WHERE file = ?", [id]).fetchone()
        count, offset, last_line = stored or (0, 0, None)
        found = [line for _, line in self.messages.read(file, offset, 1)]
        if found and _line_digest(found[0]) == last_line:
            offset += len(found[0])
        else:
            db.execute("DELETE FROM progress WHERE file = ?", [id])
            count = offset = 0
        while lines := list(self.messages.read(file, offset, LINES_PER_BATCH)):
            notes = (self.messages.parse(file, number, line) for number, (_, line) in enumerate(lines, count + 1))
            shown = {first + note.line: note for note in notes if note and not _is_forgotten(forgotten, note)}
            _replace(db, first + count + 1, first + count + len(lines), shown)
            count, (start, line) = count + len(lines), lines[-1]
            db.execute("REPLACE INTO progress VALUES (?, ?, ?, ?)", [id, count, start, _line_digest(line)])
            offset = start + len(line)
            if len(lines) == LINES_PER_BATCH:
                db.commit()
        _replace(db, first + count + 1, last, {})

    def _hide(self, db: sqlite3.Connection) -> None:
        forgotten = self.messages.forgotten()
        for source in forgotten:
            file, _, line = source.rpartition(":")
            for id, note in load(db, "notes.id = ?", span(db, file)[0] + int(line)).items():
                if _is_forgotten(forgotten, note):
                    _replace(db, id, id, {})


def _has_schema(db: sqlite3.Connection) -> bool:
    return bool(db.execute("PRAGMA user_version").fetchone()[0])


def _order(file: str) -> tuple[bool, str]:
    return file.startswith(f"{FOLDER}/"), file


def _line_digest(line: bytes) -> str:
    return digest(line.decode(errors="replace"))


def _is_forgotten(forgotten: dict[str, str], note: Note) -> bool:
    return note.source in forgotten and forgotten[note.source] == digest(note.text)


def _dated(note: Note) -> Note:
    """Outside the daily logs, an entry ends with its date."""
    found = None if note.at else DATED.search(note.text)
    return replace(note, at=day_of(found[1])) if found else note


def _replace(db: sqlite3.Connection, first: int, last: int, notes: Mapping[int, Note]) -> None:
    """Make these the only notes in a range of one file's ids. Indexing is slow, so rows that are the same stay."""
    old = set(db.execute("SELECT * FROM notes WHERE id BETWEEN ? AND ?", [first, last]))
    new = {(id, note.line, note.text, note.at, note.outside, note.role) for id, note in notes.items()}
    if gone := old - new:
        ids = json.dumps([row[0] for row in gone])
        db.execute(f"INSERT INTO words (words, rowid, text, day) SELECT 'delete', {WORDS}", [ids])
        db.execute(f"DELETE FROM notes WHERE {AMONG}", [ids])
    if added := sorted(new - old):
        db.executemany("INSERT INTO notes VALUES (?, ?, ?, ?, ?, ?)", added)
        db.execute(f"INSERT INTO words (rowid, text, day) SELECT {WORDS}", [json.dumps([row[0] for row in added])])
    db.execute("UPDATE files SET size = size + ? WHERE id = ?", [len(new) - len(old), first // SPAN])
