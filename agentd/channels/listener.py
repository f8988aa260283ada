"""Keeps one gateway, and only one, receiving from a channel."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from agentd.channels.adapter import Message, Verdict, retry_after
from agentd.channels.arrivals import Arrivals
from agentd.channels.links import Link, backoff
from agentd.channels.previews import Previews
from agentd.channels.store import ChannelStore
from agentd.durable.presence import Presence, process_name
from agentd.errors import UserError

CHECK_SECONDS = 1
INSTALL_RETRY_SECONDS = 60
CONNECTING = "Connecting."
log = logging.getLogger(__name__)


class Listener:
    def __init__(
        self, link: Link, store: ChannelStore, arrivals: Arrivals, previews: Previews, redact: Callable[[str], str]
    ) -> None:
        self.link = link
        self.store = store
        self.arrivals = arrivals
        self.previews = previews
        self.redact = redact
        self.gateway = ""
        self.error = CONNECTING  # empty while messages get through
        self._in_order = asyncio.Lock()
        self._unconfirmed: list[Message] = []

    async def serve(self, gateway: str | None = None) -> None:
        """`gateway` is this process's name among those that are alive."""
        self.gateway = gateway or process_name()
        await self._open()
        while True:
            self.error = CONNECTING
            if await self._claim():
                await self._lead()
            await asyncio.sleep(CHECK_SECONDS)

    async def _open(self) -> None:
        """The channel's library may have to be installed first, which fails without a network."""
        while True:
            try:
                return await self.link.open()
            except UserError as error:
                await self._report(error)
                await asyncio.sleep(INSTALL_RETRY_SECONDS)

    async def _report(self, error: UserError) -> None:
        text = self.redact(str(error))
        if text != self.error:
            log.warning("Not receiving from %s: %s", self.link.name, text)
            self.error = text
            await self._claim()

    async def _claim(self) -> bool:
        return await asyncio.to_thread(self._take_lease)

    def _take_lease(self) -> bool:
        """Also records the error. A lease lasts while its holder is alive, so a restart never waits for it to end."""
        holder, error = self.store.listener(self.link.name)
        if (holder, error) == (self.gateway, self.error):
            return True
        if holder != self.gateway and self._is_alive(holder):
            return False
        return self.store.swap_listener(self.link.name, holder, self.gateway, self.error)

    def _is_alive(self, gateway: str) -> bool:
        return Presence(self.store.engine).is_alive("gateway", gateway)

    async def _lead(self) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._listen()), group.create_task(self.previews.follow(self.link))]
            while await self._claim():
                await asyncio.sleep(CHECK_SECONDS)
            log.info("Another gateway has taken over %s", self.link.name)
            for task in tasks:
                task.cancel()

    async def _listen(self) -> None:
        failing_since = time.time()
        while True:
            try:
                await self.link.call(self.link.channel.listen(self))
            except UserError as error:
                if not self.error:
                    failing_since = time.time()
                await self._report(error)
                await asyncio.sleep(retry_after(error) or backoff(failing_since))

    async def connected(self) -> None:
        if self.error:
            self.error = ""
            await self._claim()

    async def accept(self, message: Message, sync: bool = True) -> Verdict:
        channel = self.link.channel
        async with self._in_order:
            verdict, answer = await asyncio.to_thread(self.arrivals.accept, self.link.name, message, sync)
        if not sync:
            self._unconfirmed.append(message)
        if answer:
            self.soon(channel.send(message.address, channel.split(channel.respell(answer))[0]))
        elif verdict == "new" and not message.text.startswith("/"):
            self.soon(channel.acknowledge(message))
        return verdict

    async def confirm(self) -> None:
        messages, self._unconfirmed = self._unconfirmed, []
        if messages:
            await asyncio.to_thread(self.arrivals.confirm, self.link.name, messages)

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        self.link.soon(work)

    def faults(self) -> list[str]:
        holder, error = self.store.listener(self.link.name)
        if not self._is_alive(holder):
            error = "No gateway is listening."
        return [f"Not receiving from {self.link.name.title()}. {error}"] if error else []
