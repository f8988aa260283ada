"""Keeps one gateway, and only one, receiving from a channel."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any

from agentd.channels.adapter import Message, Unavailable, Verdict
from agentd.channels.arrivals import Arrivals
from agentd.channels.links import Link, pause
from agentd.channels.previews import Previews
from agentd.errors import UserError
from agentd.loop.core import Core

CHECK_SECONDS = 1
CONNECTING = "Connecting."
# The lease lasts as long as its holder is on record as alive, so it needs no renewing and a restart never waits.
CLAIM = """
local holder, trouble = unpack(redis.call('HMGET', KEYS[1], 'holder', 'trouble'))
local alive_until = tonumber(holder and redis.call('ZSCORE', 'alive:gateway', holder) or 0)
if holder ~= ARGV[1] and alive_until > tonumber(redis.call('TIME')[1]) then return 0 end
if holder ~= ARGV[1] or trouble ~= ARGV[2] then redis.call('HSET', KEYS[1], 'holder', ARGV[1], 'trouble', ARGV[2]) end
return 1
"""
log = logging.getLogger(__name__)


class Listener:
    def __init__(self, app: Core, link: Link) -> None:
        self.app = app
        self.link = link
        self.key = f"listener:{link.name}"
        self.gateway = ""
        self.trouble = CONNECTING
        self.since = time.time()
        self._in_order = asyncio.Lock()

    async def serve(self, gateway: str) -> None:
        """`gateway` is this process's name among those that are alive."""
        self.gateway = gateway
        await self.link.open()
        while True:
            self.trouble = CONNECTING
            if await self._claim():
                await self._lead()
            await asyncio.sleep(CHECK_SECONDS)

    async def _claim(self) -> bool:
        return bool(
            await asyncio.to_thread(self.app.engine.query, "EVAL", CLAIM, 1, self.key, self.gateway, self.trouble)
        )

    async def _lead(self) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._listen()), group.create_task(self.app.part(Previews).follow(self.link))]
            while await self._claim():
                await asyncio.sleep(CHECK_SECONDS)
            log.info("Another gateway has taken over %s", self.link.name)
            for task in tasks:
                task.cancel()

    async def _listen(self) -> None:
        self.since = time.time()
        while True:
            try:
                await self.link.call(self.link.channel.listen(self))
            except UserError as problem:
                if not self.trouble:
                    self.since = time.time()
                if self.trouble != (trouble := self.app.secrets.redact(str(problem))):
                    log.warning("Not receiving from %s: %s", self.link.name, trouble)
                    self.trouble = trouble
                    await self._claim()
                await asyncio.sleep((isinstance(problem, Unavailable) and problem.after) or pause(self.since))

    async def connected(self) -> None:
        if self.trouble:
            self.trouble = ""
            await self._claim()

    async def accept(self, message: Message) -> Verdict:
        link = self.link
        async with self._in_order:
            verdict, answer = await asyncio.to_thread(self.app.part(Arrivals).accept, link.name, message)
        if answer:
            link.soon(link.channel.send(message.address, link.channel.split(link.channel.respell(answer))[0]))
        elif verdict == "new" and not message.text.startswith("/"):
            link.soon(link.channel.acknowledge(message))
        return verdict

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        self.link.soon(work)

    def faults(self) -> list[str]:
        engine = self.app.engine
        holder, trouble = engine.query("HMGET", self.key, "holder", "trouble")
        if (engine.query("ZSCORE", "alive:gateway", holder or "") or 0) < engine.now():
            trouble = "No gateway is listening."
        return [f"Not receiving from {self.link.name.title()}. {trouble}"] if trouble else []
