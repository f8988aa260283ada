"""The gateway's connection to each channel that is on."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from redis import RedisError

from agentd.channels.adapter import Channel, Unavailable
from agentd.channels.service import ChannelService
from agentd.durable import Context, Retry
from agentd.errors import UserError, explain
from agentd.loop.core import Core

T = TypeVar("T")
MAX_BACKOFF = 15
START_TIMEOUT = 15
log = logging.getLogger(__name__)


class Link:
    """Every gateway has one for each channel, since any of them may send."""

    channel: Channel[Any]

    def __init__(self, core: Core, channels: ChannelService, name: str) -> None:
        self.core = core
        self.channels = channels
        self.name = name
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        if not self._loop.done():
            adapter = await asyncio.to_thread(self.channels.enabled[self.name].load)
            self.channel = adapter(self.core)
            self.channel.channels = self.channels
            self._loop.set_result(asyncio.get_running_loop())

    async def call(self, work: Awaitable[T]) -> T:
        """Whatever goes wrong comes out as a `UserError`."""
        try:
            return await work
        except UserError:
            raise
        except RedisError as error:
            raise Unavailable(f"Redis failed ({error}).") from None
        except Exception as error:
            raise self.channel.diagnose(error) from error

    def ready(self) -> Channel[Any]:
        """Wait for the adapter, since a run may be resumed before it is loaded."""
        if not wait([self._loop], START_TIMEOUT).done:
            raise Retry(f"The channel {self.name} has not started.", after=1, patient=True)
        return self.channel

    def run(self, ctx: Context, work: Callable[[], Awaitable[T]]) -> T:
        """Call the platform from a step. On a rate limit or an outage the run is retried, and holds no thread."""
        self.ready()
        try:
            return asyncio.run_coroutine_threadsafe(self.call(work()), self._loop.result()).result()
        except Unavailable as error:
            raise Retry(str(error), after=error.after or backoff(ctx.run.created), patient=True) from None

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        """Start a background call. Nothing waits for it, and its failure is only logged."""

        async def attempt() -> None:
            try:
                await work
            except Exception as error:
                log.info("On %s: %s", self.name, explain(error))

        task = asyncio.create_task(attempt())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class Links(dict[str, Link]):
    def find(self, route: str) -> tuple[Link, str]:
        """The link, and the address on it."""
        name, _, address = route.partition(":")
        if name not in self:
            raise UserError(f"The channel {name} is off. `agentd setup` turns it on.")
        return self[name], address


def backoff(since: float) -> float:
    """How long to wait before the next try, in an outage that began then."""
    return min(max((time.time() - since) / 4, 0.25), MAX_BACKOFF)
