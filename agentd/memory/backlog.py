"""The notes that wait to be distilled, and the cursor that tells them from the rest.

The owner may edit any log, so the cursor is not a position. It holds a digest of each distilled note. For a fully
distilled log it also holds the file's stamp (size and time), so that the log is not read again until it changes.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from agentd.memory.logs import FOLDER, Logs, stamp_of
from agentd.memory.notes import Note, day_of
from agentd.storage.config import Heartbeat
from agentd.storage.files import read_text, write_atomically

SECTION_LENGTH = 6000
MAX_SHOWN_LENGTH = 2100
NEWEST_WATCHED = 3  # logs that are checked for changes on every turn


class Backlog:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.cursor = logs.home.root / "distilled.json"
        self._section: tuple[dict[str, str], str] | None = None  # cached, with the stamps of its files

    def _load(self) -> dict[str, list[str]]:
        """For each log, its stamp if all of it is distilled, and the digests."""
        try:
            return dict(json.loads(read_text(self.cursor) or "{}"))
        except (ValueError, TypeError):  # a damaged cursor must not fail turns, and distilling again is harmless
            return {}

    def _daily(self) -> dict[str, str]:
        """Stamps by file, oldest first."""
        logs = sorted((day_of(file), file, stamp) for file, stamp in self.logs.files().items())
        return {file: stamp for day, file, stamp in logs if day}

    def waiting(self) -> Iterator[Note]:
        """Oldest first. Logs are read only as far as the caller goes."""
        return (note for notes in self._by_log(self._daily()) for note in notes)

    def _by_log(self, logs: Mapping[str, str]) -> Iterator[list[Note]]:
        cursor = self._load()
        for file, stamp in logs.items():
            finished, digests = cursor.get(file, ("", ""))
            if stamp != finished:
                done = set(digests.split())
                yield [note for note in self.logs.notes(file) if note.digest not in done]

    def advance(self, distilled: Mapping[str, Sequence[str]]) -> None:
        """Move the cursor past these digests, by file. Call it under the lock."""
        old, stamps = self._load(), self._daily()
        cursor = dict(old)
        for file, stamp in stamps.items():
            finished, digests = cursor.get(file, ("", ""))
            if file in distilled or finished not in ("", stamp):
                done = {*digests.split(), *distilled.get(file, ())}
                present = {note.digest for note in self.logs.notes(file)}
                cursor[file] = [stamp if present <= done else "", " ".join(sorted(done))]
        if cursor != old:
            write_atomically(self.cursor, json.dumps(cursor))

    def is_due(self, settings: Heartbeat) -> bool:
        size, limit = 0, datetime.now(self.logs.zone) - timedelta(seconds=settings.max_wait)
        for note in self.waiting():
            size += len(f"- {note.at[11:]} {note.text}\n".encode())
            # A note with no time of day is as old as the last change to its log, or the end of its day.
            changed = (self.logs.home.workspace / note.file).lstat().st_mtime
            written = note.at if note.at[11:] else f"{note.at} 23:59"
            if size >= settings.min_bytes or changed <= limit.timestamp() or written < f"{limit:%Y-%m-%d %H:%M}":
                return True
        return False

    def expire(self, seconds: float) -> None:
        """Delete the logs that are older than this and wholly distilled."""
        limit = (datetime.now(self.logs.zone) - timedelta(seconds=seconds)).date().isoformat()
        with self.logs.lock():
            cursor = self._load()
            old = {file: stamp for file, stamp in self._daily().items() if day_of(file) < limit}
            expired = old.keys() - {notes[0].file for notes in self._by_log(old) if notes}
            for file in expired:
                self.logs.delete(file)
            if expired:
                write_atomically(self.cursor, json.dumps({file: cursor[file] for file in cursor.keys() - expired}))

    def section(self) -> str:
        """The newest waiting notes, for the prompt. While nothing changes it costs a few `stat` calls."""
        known = self._section
        if not known or any(stamp_of(path) != stamp for path, stamp in known[0].items()):
            known = self._section = self._render()
        return known[1]

    def _render(self) -> tuple[dict[str, str], str]:
        workspace = self.logs.home.workspace
        today = datetime.now(self.logs.zone).date().isoformat()
        paths = self.cursor, workspace / FOLDER, workspace / FOLDER / f"{today}.md"
        watched = {str(path): stamp_of(path) for path in paths}
        logs = dict(reversed(self._daily().items()))
        # A note written into an older log shows once the heartbeat has marked that log in the cursor.
        files = set(list(logs)[:NEWEST_WATCHED])
        lines, room = [], SECTION_LENGTH
        for note in (note for notes in self._by_log(logs) for note in reversed(notes)):
            files.add(note.file)
            line = f"- {note}"
            if len(line) > MAX_SHOWN_LENGTH:
                line = f"{line[:MAX_SHOWN_LENGTH]}… (the rest is at {note.source})"
            room -= len(line) + 1
            if room < 0:
                lines.append(f"More notes, from {note.at[:10]} or before, are left out here. `recall` finds them.")
                break
            lines.append(line)
        return watched | {f"{workspace}/{file}": logs[file] for file in files}, "\n".join(reversed(lines))
