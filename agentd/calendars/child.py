"""Runs the code that handles iCalendar text in a short-lived process, with limited time and memory.

Anyone can send an invitation, and one recurrence rule can take hours or gigabytes to expand.
"""

import pickle
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from agentd.errors import UserError
from agentd.safety.child_process import run_python
from agentd.safety.converters import limit_memory
from agentd.storage import extras
from agentd.strings import last_line

TIMEOUT = 90
MAX_MEMORY_MB = 1024


def run(function: str, *arguments: Any) -> Any:
    """`function` is `MODULE.NAME` in this package. It is named, so that the caller never loads the libraries."""
    extras.ensure("calendar")
    too_slow = f"The calendar took over {TIMEOUT} seconds to read. Ask for a shorter time."
    done = run_python(["-m", __name__, function], pickle.dumps(arguments), TIMEOUT, too_slow)
    if done.returncode:
        cause = last_line(done.stderr.decode(errors="replace"))[:200]
        raise UserError(f"The calendar could not be processed. {cause}")
    result = pickle.loads(done.stdout)
    if isinstance(result, UserError):
        raise result
    return result


def main() -> None:
    with suppress(ValueError, OSError):  # a lower limit is in place already
        limit_memory(MAX_MEMORY_MB)
        resource.setrlimit(resource.RLIMIT_CPU, (TIMEOUT, TIMEOUT))  # in case the parent dies
    extras.activate()
    module, _, name = sys.argv[1].partition(".")
    function: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), name)
    try:
        result = function(*pickle.load(sys.stdin.buffer))
    except UserError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
