"""The manifest in which Redis 7 and later list the files of the log.

Redis does not start if the manifest is wrong, and without one it starts empty and overwrites the log.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from agentd.errors import UserError
from agentd.service.repair import aof
from agentd.storage.files import write_atomically

PATH = "appendonlydir/appendonly.aof.manifest"
ENTRY = re.compile(rb"file (appendonly\.aof[\w.]*) seq (\d+) type ([bhi])( startoffset \d+)?( endoffset \d+)?\n")


@dataclass(frozen=True)
class Fault:
    is_file_missing: bool


def check(folder: Path) -> Fault | None:
    bases, increments = _parts(folder)
    manifest = folder / PATH
    if not manifest.exists() and not any(file.stat().st_size for file in bases + increments):
        return None  # a first start, perhaps one that was cut off
    text = manifest.read_bytes() if manifest.exists() else b""
    entries = [(entry[1].decode(), int(entry[2]), entry[3]) for entry in ENTRY.finditer(text)]
    listed = [name for name, _, kind in entries if kind != b"h"]
    present = {file.name for file in bases + increments}
    absent, unlisted = set(listed) - present, present - {name for name, _, _ in entries}
    # Redis makes a file before it lists it, but writes commands to it only afterwards.
    written = [file.name for file in increments if file.stat().st_size]
    is_complete = bool(listed) and set(written[-1:]) <= set(listed) and any(base.name in listed for base in bases)
    is_consistent = all(_entry(name) == (number, kind) for name, number, kind in entries if kind != b"h")
    if is_complete and is_consistent and not absent and not ENTRY.sub(b"", text):
        return None
    if len(bases) > 1:
        raise UserError(
            f"{manifest} is damaged, and more than one base file lies beside it. Move all but the newest base file"
            " elsewhere and start again, or bring back a backup with `agentd restore FILE --force`."
        )
    return Fault(is_file_missing=not (bases and increments) or len(absent) > len(unlisted))


def rebuild(folder: Path) -> None:
    """List the files that are there. An empty file stands in for a base that is gone."""
    bases, increments = _parts(folder)
    if not bases:
        write_atomically(base := folder / "appendonlydir/appendonly.aof.1.base.aof", b"")
        bases = [base]
    entries = ((file.name, *_entry(file.name)) for file in bases + increments)
    lines = (f"file {name} seq {number} type {kind.decode()}\n" for name, number, kind in entries)
    write_atomically(folder / PATH, "".join(lines))


def _parts(folder: Path) -> tuple[list[Path], list[Path]]:
    """The base files and the incremental ones. A log that Redis 6 wrote keeps its plain name as the base."""
    files = [file for file in aof.files(folder) if file.parent != folder]
    files += folder.glob("appendonlydir/appendonly.aof")
    return [file for file in files if ".incr." not in file.name], [file for file in files if ".incr." in file.name]


def _entry(name: str) -> tuple[int, bytes]:
    """The sequence number and the type that go with a file's name."""
    number = re.search(r"\d+", name)
    return int(number[0]) if number else 1, b"i" if ".incr." in name else b"b"
