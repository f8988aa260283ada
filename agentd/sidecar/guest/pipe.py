"""The guest's end of the conversation with the sidecar."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable

from agentd.sidecar.guest import MAX_MESSAGE_BYTES, MAX_PATHS

TYPE_CHECKING = False  # `typing` would add a tenth to the start of every run
if TYPE_CHECKING:
    from typing import Any


def encode(value: object, what: str) -> bytes:
    try:
        line = json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{what} is not JSON: {error}. Use dicts, lists, text, numbers, booleans and None.") from None
    if len(line) > MAX_MESSAGE_BYTES:
        raise ValueError(
            f"{what} is larger than {MAX_MESSAGE_BYTES // 10**6} MB. Keep it in a file, and pass the path."
        )
    return line


def outcome(work: Callable[[], object], what: str) -> bytes:
    """Do the work, and encode what it returned or raised."""
    try:
        return encode({"value": work()}, what)
    except BaseException as error:
        from agentd.sidecar.guest.errors import describe

        return json.dumps({"error": describe(error)}, ensure_ascii=False).encode(errors="replace")


class Pipe:
    def __init__(self) -> None:
        """Takes over standard input and output, so that nothing printed can pass for a request."""
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._read: set[str] = set()
        self._spawned = False
        sys.addaudithook(self._watch_files)

    def _watch_files(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Files can carry untrusted text into a run, so each message says what was opened."""
        if event in ("open", "sqlite3.connect", "os.listdir", "os.scandir") and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100
            only_writes = event == "open" and arguments[2] & os.O_ACCMODE == os.O_WRONLY
            if not only_writes and not path.endswith(".pyc") and len(self._read) < MAX_PATHS:
                self._read.add(path)
        self._spawned |= event in ("subprocess.Popen", "os.system", "os.posix_spawn")

    def send(self, message: bytes) -> None:
        """`message` is an encoded object."""
        files = json.dumps({"read": list(self._read), "spawned": self._spawned}, ensure_ascii=False)
        self._read = set()
        self._out.write(files[:-1].encode(errors="replace") + b", " + message[1:] + b"\n")
        self._out.flush()

    def receive(self) -> Any:
        if not (line := self._in.readline()):
            os._exit(1)
        return json.loads(line)
