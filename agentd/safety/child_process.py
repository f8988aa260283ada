"""Runs Python code in a short-lived process, for work that may take any amount of time or memory."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext

from agentd.durable import Context
from agentd.errors import UserError


def run_python(
    arguments: Sequence[str],
    content: bytes,
    timeout: float,
    too_slow: str,
    env: Mapping[str, str] | None = None,
    ctx: Context | None = None,
    stderr: int = subprocess.PIPE,
) -> subprocess.CompletedProcess[bytes]:
    """Raises `too_slow` after the timeout. With `ctx`, stopping the run ends the child. Sets no memory limit."""
    command, pipe = [sys.executable, "-P", *arguments], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, env=env) as child,
        ctx.interruptible(child.kill) if ctx else nullcontext(),
    ):
        try:
            output, errors = child.communicate(content, timeout)
        except subprocess.TimeoutExpired:
            child.kill()
            raise UserError(too_slow) from None
    return subprocess.CompletedProcess(command, child.returncode, output, errors)
