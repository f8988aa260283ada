"""Checksums of the private Redis's log. Redis keeps none, so it would load a changed value or a shortened log."""

import os
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from agentd.service.repair import aof
from agentd.storage.files import write_atomically
from agentd.storage.home import Home

MAX_CORRECTED = 16  # blocks, since finding a flipped bit takes a tenth of a second


class Sums(BaseModel):
    inode: int  # a log that Redis has rewritten is another file
    size: int = 0
    blocks: list[int] = []


@dataclass
class Checked:
    log: bytearray  # with the flipped bits put right
    corrected: int = 0
    bad_blocks: set[int] = field(default_factory=set)
    missing: int = 0  # bytes at the end

    @property
    def is_whole(self) -> bool:
        return not (self.corrected or self.bad_blocks or self.missing)


STORED = TypeAdapter(dict[str, Sums])


def lock(home: Home) -> FileLock:
    return FileLock(home.local / "checksums.lock")


def update(home: Home) -> None:
    """Add what has been written since the last time. Older bytes are not read again, or damage would be summed in."""
    with lock(home):
        known, current = _load(home), {}
        for file in aof.files(home.local):
            with file.open("rb") as log:
                sums = current[file.name] = _sums_of(known, file, os.fstat(log.fileno()).st_ino)
                size = os.fstat(log.fileno()).st_size
                os.fsync(log.fileno())  # or a power cut could take bytes that have a checksum
                log.seek(sums.size)
                while piece := log.read(max(min(aof.BLOCK - sums.size % aof.BLOCK, size - sums.size), 0)):
                    sums.blocks.append(zlib.crc32(piece, sums.blocks.pop() if sums.size % aof.BLOCK else 0))
                    sums.size += len(piece)
        write_atomically(_path(home), STORED.dump_json(current))


def summed(home: Home, file: Path) -> int:
    """How many of its bytes have a checksum."""
    return _sums_of(_load(home), file, file.stat().st_ino).size


def forget(home: Home) -> None:
    _path(home).unlink(missing_ok=True)


def check(home: Home, file: Path) -> Checked:
    sums, checked = _sums_of(_load(home), file, file.stat().st_ino), Checked(bytearray(file.read_bytes()))
    checked.missing = max(sums.size - len(checked.log), 0)
    for number, expected in enumerate(sums.blocks):
        start, end = number * aof.BLOCK, min((number + 1) * aof.BLOCK, sums.size)
        if end > len(checked.log) or zlib.crc32(block := checked.log[start:end]) == expected:
            continue
        if checked.corrected + len(checked.bad_blocks) < MAX_CORRECTED and _correct(block, expected):
            checked.log[start:end] = block
            checked.corrected += 1
        else:
            checked.bad_blocks.add(number)
    return checked


def _correct(block: bytearray, expected: int) -> bool:
    """Flip the one bit that makes the checksum right, if there is one."""
    for place in range(len(block)):
        for bit in range(8):
            block[place] ^= 1 << bit
            if zlib.crc32(block) == expected:
                return True
            block[place] ^= 1 << bit
    return False


def _sums_of(known: dict[str, Sums], file: Path, inode: int) -> Sums:
    sums = known.get(file.name)
    return sums if sums and sums.inode == inode else Sums(inode=inode)


def _load(home: Home) -> dict[str, Sums]:
    try:
        return STORED.validate_json(_path(home).read_bytes())
    except (FileNotFoundError, ValidationError):
        return {}


def _path(home: Home) -> Path:
    return home.local / "checksums.json"
