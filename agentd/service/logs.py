"""One JSON object a line in the log file, and readable lines on a terminal or in the journal."""

import fcntl
import json
import logging
import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from logging.handlers import WatchedFileHandler

from redis import RedisError

from agentd.durable.runner import current_run
from agentd.errors import UserError, explain
from agentd.storage.home import Home

ROTATE_AT = 10_000_000  # bytes
FILES_KEPT = 3
log = logging.getLogger(__name__)


class Formatter(logging.Formatter):
    def __init__(self, role: str, redact: Callable[[str], str], as_json: bool) -> None:
        super().__init__()
        self.role = role
        self.redact = redact
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "role": self.role, "run": current_run.get()}
        fields["message"] = self.redact(super().format(record))
        return json.dumps(fields) if self.as_json else " ".join(filter(None, fields.values()))


def configure(home: Home, role: str, redact: Callable[[str], str]) -> None:
    handlers: list[logging.Handler] = [WatchedFileHandler(home.log, encoding="utf-8")]
    # Nothing would rotate a file that standard error is redirected to.
    if not stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode):
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(Formatter(role, redact, as_json=isinstance(handler, WatchedFileHandler)))
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.getLogger("agentd").setLevel(logging.INFO)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk must not turn each log line into a traceback


def report(error: Exception) -> None:
    """Log an error of background work. Only an unexpected one gets a traceback."""
    log.warning("%s", explain(error), exc_info=not isinstance(error, UserError | RedisError | OSError))


def rotate(home: Home) -> None:
    """Any process may do it, and the others notice the new file by themselves."""
    with suppress(OSError), home.log.open("rb") as current:
        fcntl.flock(current, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if home.log.stat().st_size > ROTATE_AT:
            files = [home.log, *(home.log.with_suffix(f".log.{number}") for number in range(1, FILES_KEPT + 1))]
            for newer, older in reversed(list(pairwise(files))):
                if newer.exists():
                    newer.replace(older)
