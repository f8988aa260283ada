"""A file that the owner edits by hand. While it is wrong, its last good version stays in use, across restarts too."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from agentd.errors import UserError, explain
from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home
from agentd.storage.text import NOT_TEXT

T = TypeVar("T")
Stamp = tuple[int, int, int]  # inode, size and time of change
SETTLE_NS = 20_000_000  # a newer file could change again under the same stamp


@dataclass(frozen=True)
class _Loaded(Generic[T]):
    value: T | None
    fault: str = ""


def forget(home: Home, name: str) -> None:
    """Delete the last good version of a file that is being replaced."""
    _copy_of(home, name).unlink(missing_ok=True)


def _copy_of(home: Home, name: str) -> Path:
    """Where no tool and no backup looks."""
    return home.local / "last-good" / name


class LastGood(Generic[T]):
    def __init__(self, home: Home, path: Path, parse: Callable[[str], T], keep_empty: bool = True) -> None:
        """`parse` raises a `UserError` for wrong text. `keep_empty` says that an empty file is safe to go back to."""
        self.path = path
        self._copy = _copy_of(home, path.name)
        self._parse = parse
        self._keep_empty = keep_empty
        self._cached: tuple[Stamp, _Loaded[T]] | None = None

    def load(self) -> T:
        """It raises only if the file is wrong and no good version is known. An unchanged file costs one `stat`."""
        loaded = self._current()
        if loaded.value is None:
            raise UserError(loaded.fault)
        return loaded.value

    def fault(self) -> str:
        """What is wrong with the file, if anything."""
        loaded = self._current()
        if loaded.fault and loaded.value is not None:
            return f"{loaded.fault} Its last good version stays in use until you fix it."
        return loaded.fault

    def text(self) -> str:
        """The file itself, never the copy: an edit must start from this, or it would overwrite the owner's."""
        text = read_text(self.path)
        if "\0" in text:
            raise UserError(f"{self.path} cannot be read. {NOT_TEXT}")
        return text

    def save(self, text: str) -> None:
        """In UTF-8. Wrong text changes nothing."""
        self._parse(text)
        self._drop()  # first, so that a removed secret is not left in the copy by a crash
        write_atomically(self.path.resolve(), text)
        self._keep(text)

    def stamp(self) -> Stamp:
        try:
            status = self.path.stat()
        except OSError:
            return 0, 0, 0
        return status.st_ino, status.st_size, status.st_ctime_ns

    def _current(self) -> _Loaded[T]:
        stamp, cached = self.stamp(), self._cached
        if cached and cached[0] == stamp:
            return cached[1]
        is_settled = abs(time.time_ns() - stamp[2]) > SETTLE_NS
        loaded = self._read(stamp)
        if loaded.value is None and cached:  # the copy could not be written
            loaded = _Loaded(cached[1].value, loaded.fault)
        self._cached = stamp if is_settled else (-1, 0, 0), loaded
        return loaded

    def _read(self, stamp: Stamp) -> _Loaded[T]:
        try:
            text = self.text()
            value = self._parse(text)
        except (UserError, OSError) as error:
            with suppress(UserError, OSError):
                return _Loaded(self._parse(self._copy.read_text(encoding="utf-8")), explain(error))
            return _Loaded(None, explain(error))
        if self.stamp() == stamp:  # or another process may have kept a newer version already
            self._keep(text)
            if self.stamp() != stamp:
                self._drop()
        return _Loaded(value)

    def _keep(self, text: str) -> None:
        if not self._copy.parent.parent.is_dir():
            return
        with suppress(OSError):
            if self._copy.exists() and self._copy.read_bytes() == text.encode():
                return
        with suppress(OSError):
            if text.strip() or self._keep_empty:
                write_atomically(self._copy, text)
                return
        self._drop()

    def _drop(self) -> None:
        """An outdated copy could bring back what the owner has taken away."""
        with suppress(OSError):
            self._copy.unlink()
