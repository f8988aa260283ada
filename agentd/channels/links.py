"""The gateway's connection to each channel that is on."""

import asyncio
import logging
import pkgutil
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar, cast

from redis import RedisError

from agentd.channels.adapter import Channel, Unavailable
from agentd.durable import Context, Retry
from agentd.errors import UserError, explain
from agentd.loop.core import Core

T = TypeVar("T")
MAX_PAUSE = 15
log = logging.getLogger(__name__)


class Link:
    """Every gateway has one for each channel, since any of them may send."""

    channel: Channel[Any]

    def __init__(self, app: Core, name: str, adapter: str, unused: Sequence[str]) -> None:
        self.app = app
        self.name = name
        self.adapter = adapter
        self.unused = unused
        self._loop: Future[asyncio.AbstractEventLoop] = Future()
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        if not self._loop.done():
            self.channel = (await asyncio.to_thread(self._load))(self.app)
            self._loop.set_result(asyncio.get_running_loop())

    def _load(self) -> Any:
        hidden = [name for name in self.unused if name not in sys.modules]
        sys.modules.update(dict.fromkeys(hidden, cast(Any, None)))  # which makes importing them fail
        try:
            return pkgutil.resolve_name(self.adapter)
        finally:
            for name in hidden:
                del sys.modules[name]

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
        """From a run, which may have been resumed before the adapter is loaded."""
        if not wait([self._loop], MAX_PAUSE).done:
            raise Retry(f"The channel {self.name} has not started.", after=1, patient=True)
        return self.channel

    def run(self, ctx: Context, work: Callable[[], Awaitable[T]]) -> T:
        """From a step. The run waits out rate limits and outages, without a thread."""
        self.ready()
        try:
            return asyncio.run_coroutine_threadsafe(self.call(work()), self._loop.result()).result()
        except Unavailable as error:
            raise Retry(str(error), after=error.after or pause(ctx.run.created), patient=True) from None

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        """For courtesies, which nothing waits for and which may fail."""

        async def attempt() -> None:
            try:
                await work
            except Exception as error:
                log.info("On %s: %s", self.name, explain(error))

        self._tasks.add(task := asyncio.create_task(attempt()))
        task.add_done_callback(self._tasks.discard)


class Links(dict[str, Link]):
    def __init__(self, app: Core) -> None:
        super().__init__()

    def find(self, route: str) -> tuple[Link, str]:
        """The link, and the address on it."""
        name, _, address = route.partition(":")
        if name not in self:
            raise UserError(f"The channel {name} is off. `agentd setup` turns it on.")
        return self[name], address


def pause(since: float) -> float:
    """How long to wait before the next try, in an outage that began then."""
    return min(max((time.time() - since) / 4, 0.25), MAX_PAUSE)
