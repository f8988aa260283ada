"""Hands the events of conversations, as they happen, to coroutines in the gateway."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from agentd.loop.store.feed import Event, Feed

Listener = tuple[asyncio.AbstractEventLoop, asyncio.Queue[Event]]
BACKLOG = 1000
QUIET_SECONDS = 15


class Live:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._listeners: dict[str | None, set[Listener]] = {}

    def relay(self) -> None:
        """One subscription serves every listener."""
        for event in self.feed.subscribe():
            if event:
                self._offer(event, [event["conversation"], None])
            else:
                self._offer({"type": "gap"}, list(self._listeners))

    def _offer(self, event: Event, conversations: list[str | None]) -> None:
        for conversation in conversations:
            for loop, queue in tuple(self._listeners.get(conversation, ())):
                if queue.qsize() < BACKLOG:
                    loop.call_soon_threadsafe(queue.put_nowait, event)

    @contextmanager
    def listen(self, conversation: str | None = None) -> Iterator[asyncio.Queue[Event]]:
        """The events of one conversation, or of all. Some may be lost, so rely on the feed for what matters."""
        listener: Listener = asyncio.get_running_loop(), asyncio.Queue()
        self._listeners.setdefault(conversation, set()).add(listener)
        try:
            yield listener[1]
        finally:
            self._listeners[conversation].discard(listener)
            if not self._listeners[conversation]:
                del self._listeners[conversation]

    async def follow(self, conversation: str, cursor: str) -> AsyncIterator[Event | None]:
        """Every stored event after the cursor, and the passing ones between them. None marks a quiet spell."""
        answered, said_at = None, 0.0
        with self.listen(conversation) as queue:
            event: Event | None = {}
            while True:
                if event and event.get("flash"):
                    # The feed is read ahead of the queue, so a piece can turn up after its whole.
                    if event.get("run") != answered and event["at"] > said_at:
                        yield event
                else:
                    for stored in await asyncio.to_thread(self.feed.after, conversation, cursor):
                        cursor, answered = stored["cursor"], stored["run"] if stored["type"] == "done" else answered
                        said_at = stored["at"] if stored.get("interim") else said_at
                        yield stored
                event = None
                with suppress(TimeoutError):
                    event = await asyncio.wait_for(queue.get(), QUIET_SECONDS)
                if not event:
                    yield None
