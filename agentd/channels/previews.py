"""Shows a turn while it runs: typing, the reply so far, and the tool in use. Nothing here is needed for delivery."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from agentd.channels.adapter import retry_after
from agentd.channels.links import Link, Links
from agentd.channels.models import PREVIEW_CLEANUP, CleanupInput
from agentd.channels.service import ChannelService
from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.live import Live
from agentd.loop.store.feed import Event

CHECK_SECONDS = 0.3  # a tool that is done by then is not shown
TYPING_SECONDS = 4
RETRY_SECONDS = 20
MAX_EDIT_AGE = 30  # a later reply is sent anew, since an edit triggers no notification
IDLE_TIMEOUT = 300


@dataclass
class Preview:
    route: str
    run: str | None = None
    text: str = ""
    tool: str = ""
    until: float = 0  # when to stop updating it
    id: str | None = None  # of the chat message that shows it
    is_last: bool = True  # nothing stands below it in the chat, so the reply may take its place
    call: asyncio.Future[None] | None = None  # the latest call to the platform
    is_active: bool = False  # a task is keeping it up to date
    has_words: asyncio.Event = field(default_factory=asyncio.Event)  # set by text that is not drawn yet
    since: float = field(default_factory=time.monotonic)

    @property
    def markdown(self) -> str:
        return f"{self.text}\n\n`{self.tool}`" if self.tool else self.text


class Previews:
    def __init__(self, live: Live, redact: Callable[[str], str], channels: ChannelService, links: Links) -> None:
        self.live = live
        self.redact = redact
        self.channels = channels
        self.store = channels.store
        self.links = links
        self.shown: dict[str, Preview] = {}  # by route

    async def follow(self, link: Link) -> None:
        with self.live.listen() as events:
            while True:
                event = await events.get()
                if (event.get("route") or "").startswith(f"{link.name}:"):
                    self._on_event(link, event)

    def _on_event(self, link: Link, event: Event) -> None:
        route, run = event["route"], event.get("run")
        preview = self.shown.get(route) or Preview(route)
        if event.get("interim"):
            preview.text = ""
            return
        if event["type"] == "done" or event.get("role") == "assistant":
            preview.until = 0
            if preview.id and event.get("notice"):
                preview.is_last = False
            return
        if event["type"] == "message":
            if preview.id:
                preview.is_last = False
            if preview.until < time.monotonic() and not preview.is_active:
                preview = Preview(route)
        elif preview.run not in (None, run):
            preview.until, preview = 0, Preview(route)
        if event["type"] != "message":
            preview.run = run
        if event["type"] == "tool":
            preview.tool = " ".join(f"{event['name']} {event['summary']}".replace("`", "'").split())[:80]
        elif event["type"] == "reset":
            preview.text = ""
        elif event["type"] == "delta":
            preview.text, preview.tool = ("" if preview.tool else preview.text) + event["text"], ""
            preview.has_words.set()
        self.shown[route], preview.until = preview, time.monotonic() + IDLE_TIMEOUT
        self._start(link, preview)

    def _start(self, link: Link, preview: Preview) -> None:
        if not preview.is_active:
            preview.is_active = True
            link.soon(self._draw(link, preview))

    async def _draw(self, link: Link, preview: Preview) -> None:
        address = preview.route.partition(":")[2]
        drawn, last_typing, delay = "", time.monotonic(), 0.0
        try:
            while True:
                if delay:
                    await asyncio.sleep(delay)
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(preview.has_words.wait(), CHECK_SECONDS)
                preview.has_words.clear()
                if (now := time.monotonic()) > preview.until:
                    return
                if preview.markdown.strip() and preview.markdown != drawn:
                    drawn, delay = preview.markdown, link.channel.pace(address)
                    work = self._show(link, address, preview)
                elif now - last_typing > TYPING_SECONDS:
                    last_typing, work = now, link.channel.typing(address)
                else:
                    delay = 0
                    continue
                try:
                    preview.call = asyncio.ensure_future(link.call(work))
                    await preview.call
                except UserError as error:
                    drawn, delay = "", retry_after(error) or RETRY_SECONDS
                    preview.is_last = False  # the failed edit may still arrive, and would overwrite the reply
        finally:
            preview.is_active = False
            asyncio.get_running_loop().call_later(IDLE_TIMEOUT, self._forget, preview)

    def _forget(self, preview: Preview) -> None:
        if self.shown.get(preview.route) is preview and not preview.is_active:
            del self.shown[preview.route]

    async def _show(self, link: Link, address: str, preview: Preview) -> None:
        if await asyncio.to_thread(self.channels.is_closed, preview.route):
            return
        for part in link.channel.split(self.redact(preview.markdown))[-1:]:
            id = await link.channel.preview(address, part, preview.id)
            if id and not preview.id:
                preview.id = id
                await asyncio.to_thread(self._record, CleanupInput(route=preview.route, id=id, turn=preview.run))

    def _record(self, cleanup: CleanupInput) -> None:
        with self.store.engine.batch() as tx:
            self.store.add_preview(tx, cleanup.route, cleanup.id)
            tx.spawn(PREVIEW_CLEANUP, cleanup, subject=cleanup.route)

    def displace(self, route: str) -> None:
        """A message was sent below the preview, so the reply must not take the preview's place."""
        if (preview := self.shown.get(route)) and preview.call:
            preview.is_last = False

    async def end(self, route: str, run: str | None, is_interim: bool) -> str | None:
        """End the preview of a turn. Returns its message's id if the reply should take its place."""
        preview = self.shown.get(route)
        if not preview or preview.run != run:
            return None
        del self.shown[route]
        if is_interim and preview.until:
            self.shown[route] = Preview(route, run, preview.text, preview.tool, preview.until)
            self._start(self.links.find(route)[0], self.shown[route])
        preview.until = 0
        if preview.call and not (await asyncio.wait([preview.call], timeout=2))[0]:
            return None
        return preview.id if preview.is_last and time.monotonic() - preview.since < MAX_EDIT_AGE else None

    def clean_up(self, ctx: Context, input: CleanupInput) -> None:
        if input.turn:
            ctx.join(input.turn)
            # With the route's key, it runs after the delivery of the turn's reply.
            next_input = input.model_copy(update={"turn": None})
            ctx.spawn(PREVIEW_CLEANUP, next_input, key=f"route:{input.route}", subject=input.route)
        else:
            ctx.step("delete", self._delete, ctx, input.route, input.id)

    def _delete(self, ctx: Context, route: str, id: str) -> None:
        if self.store.has_preview(route, id):
            with suppress(UserError):
                link, address = self.links.find(route)
                link.run(ctx, lambda: link.channel.delete(address, id))
            self.store.remove_preview(ctx.tx, route, id)
