"""Converts a file from outside in a short-lived child process.

A small file can unpack to gigabytes or keep a parser busy for hours, and the parsers are large, so none of them enters
the daemon. To support another format, add a function to `converters.py` and pass it to `convert`.
"""

import threading
from collections.abc import Callable, Mapping
from subprocess import DEVNULL

from agentd.durable import Context
from agentd.errors import UserError
from agentd.safety import converters
from agentd.safety.child_process import run_python
from agentd.storage import extras

TIMEOUT = 30
MAX_MEMORY_MB = 500
EXTRAS: dict[Callable[..., bytes], str] = {  # that hold the converters' libraries
    converters.document: "documents",
    converters.pdf: "documents",
    converters.pdf_length: "documents",
    converters.pdf_picture: "documents",
    converters.picture: "pictures",
    converters.search: "search",
}
_slots = threading.Semaphore(4)  # so that many files at once cannot add up to all of the memory


def convert(
    converter: Callable[..., bytes],
    content: bytes,
    *arguments: str,
    ctx: Context | None = None,
    env: Mapping[str, str] = {},
    memory_mb: int = MAX_MEMORY_MB,
) -> bytes:
    """The result of `converter(content, *arguments)`. With `ctx`, stopping the run ends the child."""
    if converter in EXTRAS:
        extras.ensure(EXTRAS[converter])
    command = ["-s", converters.__file__, converter.__name__, str(memory_mb), *arguments]
    env = {"LANG": "C.UTF-8", "PYTHONPATH": str(extras.folder()), **env}
    with _slots:
        child = run_python(command, content, TIMEOUT, f"Reading it took more than {TIMEOUT} s.", env, ctx, DEVNULL)
    if child.returncode == converters.FAILED:
        raise UserError(child.stdout.decode())
    if child.returncode:  # most libraries crash when they get no more memory
        raise UserError(f"Reading it takes more than {memory_mb} MB of memory. Use a smaller file, or a command.")
    return child.stdout
