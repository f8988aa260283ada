"""Reads Redis's append-only log, and finds what can be kept of a damaged one.

Redis's own checker cuts the log at the first bad byte, which loses everything that was written later.
"""

import re
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path

BLOCK = 4096  # bytes that share a checksum
SECTOR = 512
HEADER = re.compile(rb"\*([1-9]\d{0,6})\r\n")
LENGTH = re.compile(rb"\$(\d{1,10})\r\n")
UNFINISHED_HEADER = re.compile(rb"(\*\d*\r?)?")
SNAPSHOT = b"REDIS"  # a log may begin with a binary snapshot, which ends with 0xFF and a checksum
SNAPSHOT_END = re.compile(rb"\xff.{8}(?=\*2\r\n\$6\r\nSELECT\r\n|\Z)", re.DOTALL)
NO_CHECKSUM = bytes(8)
# Every command that Redis logs for the types of data that we store. Any other name is damage.
COMMANDS = re.compile(
    rb"(?i)MULTI|EXEC|SELECT|SCRIPT|PUBLISH|FLUSH(DB|ALL)|DEL|UNLINK|RENAME(NX)?|COPY|RESTORE|PERSIST|P?EXPIRE(AT)?"
    rb"|M?SET(NX)?|P?SETEX|GETSET|APPEND|SET(RANGE|BIT)|(INCR|DECR)(BY)?|HM?SET|HSETNX|HDEL|HINCRBY"
    rb"|[LR]PUSHX?|[LR]POP|RPOPLPUSH|L(MOVE|REM|TRIM|SET|INSERT)|S(ADD|REM|POP|MOVE)|[SZ](UNION|INTER|DIFF)STORE"
    rb"|Z(ADD|REM|INCRBY|POPMIN|POPMAX)|ZREMRANGEBY(SCORE|RANK|LEX)|X(ADD|DEL|TRIM|SETID|GROUP|ACK|CLAIM)"
)


@dataclass
class Salvage:
    kept: bytearray = field(default_factory=bytearray)
    lost: int = 0  # bytes of damage, without a torn tail
    has_gaps: bool = False  # of zeros, which took the place of nothing
    torn_at: int | None = None  # where a write begins that never finished, and so was never confirmed
    next_run: float | None = None  # when the first run after the last damage was created


def files(folder: Path) -> list[Path]:
    """In the order in which Redis reads them. Before version 7 there is only one."""
    parts = folder.glob("appendonlydir/appendonly.aof.*.*.*")
    ordered = sorted(parts, key=lambda part: (".incr." in part.name, int(part.name.split(".")[2])))
    return ordered or list(folder.glob("appendonly.aof"))


def salvage(log: bytes, bad_snapshot: bool = False, bad_blocks: Set[int] = frozenset()) -> Salvage:
    """Skips what is not a whole command or touches a bad block, and goes on with the next good command."""

    def is_sound(start: int, end: int) -> bool:
        return not bad_blocks or bad_blocks.isdisjoint(range(start // BLOCK, (end - 1) // BLOCK + 1))

    def good_command_at(start: int) -> tuple[list[bytes], int] | None:
        command = _command_at(log, start)
        return command if command and is_sound(start, command[1]) else None

    found = Salvage()
    at = _keep_snapshot(log, found, bad_snapshot)
    confirmed, confirmed_size, in_transaction = at, len(found.kept), False
    while at < len(log):
        if not (command := good_command_at(at)):
            starts = (header.start() for header in HEADER.finditer(log, at + 1))
            resume = next((start for start in starts if good_command_at(start)), len(log))
            if resume == len(log) and is_sound(at, resume) and _is_torn(log[at:]):
                break
            if not in_transaction and is_sound(at, resume) and _is_gap(log, at, resume):
                found.has_gaps = True
            else:
                found.lost, found.next_run = found.lost + resume - at, None
            at, in_transaction = resume, False
        else:
            words, end = command
            # The marks of transactions are left out, since damage may have taken one of a pair.
            if (name := words[0].upper()) in (b"MULTI", b"EXEC"):
                in_transaction = name == b"MULTI"
            else:
                found.kept += log[at:end]
            if found.next_run is None and words[:2] == [b"ZADD", b"runs"] and re.fullmatch(rb"\d+(\.\d+)?", words[2]):
                found.next_run = float(words[2])
            at = end
        if not in_transaction:
            confirmed, confirmed_size = at, len(found.kept)
    if confirmed < len(log):
        found.torn_at = confirmed
        del found.kept[confirmed_size:]
    return found


def _keep_snapshot(log: bytes, found: Salvage, is_bad: bool) -> int:
    """Returns where the commands begin. A bad snapshot is tried without its checksum first, and only then given up."""
    if not log.startswith(SNAPSHOT) or not (ending := SNAPSHOT_END.search(log)):
        return 0
    snapshot = log[: ending.end()]
    if not is_bad:
        found.kept += snapshot
    elif snapshot.endswith(NO_CHECKSUM):
        found.lost = len(snapshot)
    else:
        found.kept += snapshot[: -len(NO_CHECKSUM)] + NO_CHECKSUM
        found.lost = len(NO_CHECKSUM)
    return len(snapshot)


def _command_at(log: bytes, at: int) -> tuple[list[bytes], int] | None:
    """Its words, and where it ends."""
    if not (header := HEADER.match(log, at)):
        return None
    words, at = [], header.end()
    for _ in range(int(header[1])):
        if not (length := LENGTH.match(log, at)) or not log.startswith(b"\r\n", end := length.end() + int(length[1])):
            return None
        words.append(log[length.end() : end])
        at = end + 2
    try:
        log[header.start() : at].decode()
    except UnicodeDecodeError:  # we store only text
        return None
    has_more_words = log.startswith(b"$", at)
    return (words, at) if COMMANDS.fullmatch(words[0]) and not has_more_words else None


def _is_gap(log: bytes, start: int, end: int) -> bool:
    """Redis 7 takes back a write that a full disk cut short, but in a new file it then writes on from where that ended.

    That leaves zeros between two whole commands, up to the end of a sector. A failing disk loses whole sectors.
    """
    return start % SECTOR != 0 and end % SECTOR == 0 and end < len(log) and log.count(0, start, end) == end - start


def _is_torn(tail: bytes) -> bool:
    """A write that was cut off leaves the start of a command, and zeros where blocks did not reach the disk."""
    tail = tail.strip(b"\0")
    if not (header := HEADER.match(tail)):
        return bool(UNFINISHED_HEADER.fullmatch(tail))
    has_every_line = tail.endswith(b"\r\n") and tail.count(b"\n") > 2 * int(header[1])
    return not has_every_line and not tail.endswith(b"EXEC\r\n") and _is_cut_short(tail, header)


def _is_cut_short(tail: bytes, header: re.Match[bytes]) -> bool:
    at = header.end()
    while length := LENGTH.match(tail, at):
        at = length.end() + int(length[1]) + 2
        if not b"\r\n".startswith(tail[at - 2 : at]):
            return False
    return bool(re.fullmatch(rb"(\$\d*\r?)?", tail[at:]))
