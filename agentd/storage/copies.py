"""Erases a text from the copies that a migration, a restore, a repair or an update left in the home."""

import json
import re
import shutil
import tarfile
import zlib
from pathlib import Path, PurePath
from typing import IO

from agentd.storage.erasure import MAX_LENGTH, Erasure
from agentd.storage.files import write_atomically
from agentd.storage.home import REPLACED, Home

CHUNK_SIZE, OVERLAP = 2**22, 16 * MAX_LENGTH
JSON_DEPTH = 4  # a dump is JSON, whose values are often JSON themselves
JSON_ESCAPE = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/nrt]')


def erase(home: Home, erasure: Erasure) -> None:
    """What cannot be edited is deleted if it holds the text."""
    for copy in home.root.glob(f"{REPLACED}*"):
        if any(_file_holds(erasure, file) for file in _files(copy / "history")):
            shutil.rmtree(copy / "history")
        for file in _files(copy):
            if _is_editable(file.relative_to(copy)):
                _edit(erasure, file)
    for copy in home.local.glob("damaged-*"):
        for file in _files(copy):
            if _file_holds(erasure, file):
                file.unlink()
    if not _is_updating(home):  # or it could not go back
        for archive in home.update.glob("*.tar.gz"):
            if _archive_holds(erasure, archive):
                archive.unlink()


def _files(path: Path) -> list[Path]:
    found = [] if path.is_symlink() else [path, *path.rglob("*")]
    return [file for file in found if file.is_file() and not file.is_symlink()]


def _is_editable(path: PurePath) -> bool:
    """As in the live workspace, only the memory and the identity files are touched."""
    if path.parts[:1] == ("workspace",):
        return path.parts[1:2] == ("memory",) or (len(path.parts) == 2 and path.suffix == ".md")
    return path.parts[:1] != ("history",)


def _edit(erasure: Erasure, file: Path) -> None:
    if file.suffix != ".jsonl":
        erasure.file(file)
    elif _file_holds(erasure, file):
        with file.open("rb") as lines:
            write_atomically(file, b"".join(line for line in lines if not _holds(erasure, line)))


def _is_updating(home: Home) -> bool:
    plan = home.update / "plan.json"
    return plan.exists() and json.loads(plan.read_bytes())["phase"] != "done"


def _archive_holds(erasure: Erasure, path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            files = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
            return any(stream and _stream_holds(erasure, name, stream) for name, stream in files)
    except (tarfile.TarError, EOFError, zlib.error):  # it cannot be restored either
        return True


def _file_holds(erasure: Erasure, file: Path) -> bool:
    with file.open("rb") as stream:
        return _stream_holds(erasure, str(file), stream)


def _stream_holds(erasure: Erasure, name: str, stream: IO[bytes]) -> bool:
    if re.search(r"history/objects/(pack|[0-9a-f]{2})/[^/]+$", name):
        try:
            return _holds(erasure, zlib.decompress(stream.read()))
        except zlib.error:  # one of git's packs, which cannot be searched here
            return True
    window = b""
    while chunk := stream.read(CHUNK_SIZE):
        if _holds(erasure, window := window[-OVERLAP:] + chunk):
            return True
    return False


def _holds(erasure: Erasure, content: bytes) -> bool:
    text = content.decode(errors="replace")
    for _ in range(JSON_DEPTH):
        if erasure.found_in(text):
            return True
        text = JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
    return False
