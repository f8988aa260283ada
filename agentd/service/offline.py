"""Redis for the commands that work whether or not the daemon runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import FileLock, Timeout

from agentd.service import private_redis
from agentd.service.repair import recovery
from agentd.storage.config import Settings
from agentd.storage.home import Home


@contextmanager
def redis_running(home: Home, settings: Settings) -> Iterator[bool]:
    """If no daemon runs, start the private Redis for the block and lock the daemon out. Yields whether it did so."""
    with ExitStack() as stack:
        is_ours = False
        if not settings.redis_url:
            with suppress(Timeout):
                stack.enter_context(FileLock(home.lock).acquire(timeout=0.1))
                home.pid.unlink(missing_ok=True)  # left by a crash, and `agentd stop` would now believe it
                is_ours = True
        # The second start repairs a log that the first refused.
        if is_ours and not any(_start(home, settings, stack) for _ in range(2)):
            raise private_redis.refusal(home)
        yield is_ours


def _start(home: Home, settings: Settings, stack: ExitStack) -> bool:
    recovery.prepare(home, settings)
    return private_redis.start(home, settings, stack)
