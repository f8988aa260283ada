"""Hands the events of conversations, as they happen, to coroutines in the gateway."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentd.loop.store.feed import Event, Feed

Listener = tuple[asyncio.AbstractEventLoop, asyncio.Queue[Event]]
MAX_BACKLOG = 1000
IDLE_TIMEOUT = 15


class Draft(NamedTuple):
    """What has streamed of a reply so far."""

    run: str = ""
    text: str = ""


class Live:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._listeners: dict[str | None, set[Listener]] = {}
        self._drafts: dict[str, Draft] = {}
        self._ended: deque[str] = deque(maxlen=100)  # a stopped turn may stream on for a moment

    def relay(self) -> None:
        """One subscription serves every listener."""
        for event in self.feed.subscribe():
            if event:
                self._track(event)
                self._offer(event, [event["conversation"], None])
            else:
                self._drafts.clear()
                self._offer({"type": "gap"}, list(self._listeners))

    def draft(self, conversation: str) -> Draft:
        return self._drafts.get(conversation, Draft())

    def _track(self, event: Event) -> None:
        conversation, run = event["conversation"], event.get("run", "")
        is_reply = event.get("role") == "assistant" and not event.get("notice")
        if event["type"] == "done":
            self._ended.append(run)
        if event["type"] == "delta" and run not in self._ended:
            old = self.draft(conversation)
            self._drafts[conversation] = Draft(run, (old.text if old.run == run else "") + event["text"])
        elif event["type"] in ("reset", "tool", "done") or is_reply:
            self._drafts.pop(conversation, None)

    def _offer(self, event: Event, conversations: list[str | None]) -> None:
        for conversation in conversations:
            for loop, queue in tuple(self._listeners.get(conversation, ())):
                if queue.qsize() < MAX_BACKLOG:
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
        """Every stored event after the cursor, and the unstored ones between them. None when idle, for a keep-alive."""
        finished_run, interim_at = None, 0.0
        with self.listen(conversation) as queue:
            event: Event | None = {}
            while True:
                if event and event.get("flash"):
                    # The feed is read ahead of the queue, so skip streamed text whose message was already yielded.
                    if event.get("run") != finished_run and event["at"] > interim_at:
                        yield event
                else:
                    for stored in await asyncio.to_thread(self.feed.after, conversation, cursor):
                        cursor = stored["cursor"]
                        if stored["type"] == "done":
                            finished_run = stored["run"]
                        if stored.get("interim"):
                            interim_at = stored["at"]
                        yield stored
                event = None
                with suppress(TimeoutError):
                    event = await asyncio.wait_for(queue.get(), IDLE_TIMEOUT)
                if not event:
                    yield None
