"""Redis for the commands that work whether or not the daemon runs."""

import ctypes
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from agentd.config import Settings
from agentd.home import Home
from agentd.service import private_redis, wiring

PR_SET_PDEATHSIG = 1


@contextmanager
def redis_running(home: Home, settings: Settings) -> Iterator[bool]:
    """Starts the private Redis for the block if no daemon has, and keeps one from starting. Yields whether it did."""
    with ExitStack() as stack:
        is_ours = False
        if not settings.redis_url:
            with suppress(Timeout):
                stack.enter_context(FileLock(home.lock).acquire(timeout=0.1))
                home.pid.unlink(missing_ok=True)  # left by a crash, and `agentd stop` would now believe it
                is_ours = True
        # The second start repairs a torn log.
        if is_ours and not any(_start(home, settings, stack) for _ in range(2)):
            raise private_redis.refusal(home)
        yield is_ours


def _start(home: Home, settings: Settings, stack: ExitStack) -> bool:
    prctl = ctypes.CDLL(None).prctl
    server = subprocess.Popen(
        [*private_redis.command(home), "--hz", "100"],  # it notices SIGTERM only on a tick
        cwd=home.local,
        process_group=0,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    stack.enter_context(server)
    stack.callback(server.terminate)
    while server.poll() is None:
        with suppress(wiring.NotRunning), wiring.reach(home, settings) as redis:
            redis.exists("format")  # unlike PING, refused until the data is loaded
            return True
        time.sleep(0.01)
    return False
