"""Shows a turn while it runs: typing, the reply so far, and the tool in use. Nothing here is needed for delivery."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from agentd.channels.access import ChannelAccess
from agentd.channels.adapter import Unavailable
from agentd.channels.links import Link, Links
from agentd.durable import Context, Kind
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.store.feed import Event

# Removes a preview that did not become the reply: its turn was stopped or superseded, or the gateway died.
TIDYING = Kind("tidying", queue="gateway", quiet=True)
HEAD_START = 0.3  # a reply that is done by then needs no preview
TYPING_SECONDS = 4
RETRY_SECONDS = 20
MAX_EDIT_AGE = 30  # a later reply is sent anew, since an edit makes no phone ring
QUIET_SECONDS = 300


@dataclass
class Preview:
    route: str
    run: str | None = None
    text: str = ""
    tool: str = ""
    until: float = 0  # when to stop showing signs of life
    id: str | None = None  # of the message that holds it
    is_last: bool = True  # in its chat, so the reply may take its place
    call: asyncio.Future[None] | None = None  # to the platform, in flight
    is_drawn: bool = False  # by a task that is running
    since: float = field(default_factory=time.monotonic)

    @property
    def markdown(self) -> str:
        return f"{self.text}\n\n`{self.tool}`" if self.tool else self.text


class Previews:
    def __init__(self, app: Core) -> None:
        self.app = app
        self.shown: dict[str, Preview] = {}  # by route

    async def follow(self, link: Link) -> None:
        with self.app.live.listen() as events:
            while True:
                event = await events.get()
                if (event.get("route") or "").startswith(f"{link.name}:"):
                    self._note(link, event)

    def _note(self, link: Link, event: Event) -> None:
        route, run = event["route"], event.get("run")
        preview = self.shown.get(route) or Preview(route)
        if event.get("interim"):
            preview.text = ""
            return
        if event["type"] == "done" or event.get("role") == "assistant":
            preview.until = 0
            preview.is_last &= not (preview.id and event.get("notice"))
            return
        if event["type"] == "message":
            preview.is_last &= not preview.id
            if preview.until < time.monotonic() and not preview.is_drawn:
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
        self.shown[route], preview.until = preview, time.monotonic() + QUIET_SECONDS
        self._start(link, preview)

    def _start(self, link: Link, preview: Preview) -> None:
        if not preview.is_drawn:
            preview.is_drawn = True
            link.soon(self._draw(link, preview))

    async def _draw(self, link: Link, preview: Preview) -> None:
        address = preview.route.partition(":")[2]
        drawn, typed_at, rest = "", time.monotonic(), HEAD_START
        try:
            while True:
                await asyncio.sleep(rest)
                if (now := time.monotonic()) > preview.until:
                    return
                if preview.markdown.strip() and preview.markdown != drawn:
                    drawn, rest = preview.markdown, link.channel.pace(address)
                    work = self._show(link, address, preview)
                elif now - typed_at > TYPING_SECONDS:
                    typed_at, work = now, link.channel.typing(address)
                else:
                    rest = HEAD_START
                    continue
                try:
                    preview.call = asyncio.ensure_future(link.call(work))
                    await preview.call
                except UserError as problem:
                    drawn, rest = "", (isinstance(problem, Unavailable) and problem.after) or RETRY_SECONDS
                    preview.is_last = False  # the call may yet take effect, over the reply
        finally:
            preview.is_drawn = False
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._forget, preview)

    def _forget(self, preview: Preview) -> None:
        if self.shown.get(preview.route) is preview and not preview.is_drawn:
            del self.shown[preview.route]

    async def _show(self, link: Link, address: str, preview: Preview) -> None:
        if await asyncio.to_thread(self.app.part(ChannelAccess).is_closed, preview.route):
            return
        for part in link.channel.split(self.app.secrets.redact(preview.markdown))[-1:]:
            if (id := await link.channel.preview(address, part, preview.id)) and not preview.id:
                preview.id = id
                await asyncio.to_thread(self._record, preview)

    def _record(self, preview: Preview) -> None:
        with self.app.engine.batch() as tx:
            tx.redis("SADD", "previews", f"{preview.route} {preview.id}")
            tx.spawn(TIDYING, {"route": preview.route, "id": preview.id, "turn": preview.run}, subject=preview.route)

    def displace(self, route: str) -> None:
        """A message was sent below the preview, so the reply must not take the preview's place."""
        if (preview := self.shown.get(route)) and preview.call:
            preview.is_last = False

    async def surrender(self, route: str, run: str | None, goes_on: bool) -> str | None:
        """End the preview of a turn. Returns its message's id if the reply should take its place."""
        preview = self.shown.get(route)
        if not preview or preview.run != run:
            return None
        del self.shown[route]
        if goes_on and preview.until:
            self.shown[route] = Preview(route, run, preview.text, preview.tool, preview.until)
            self._start(self.app.part(Links).find(route)[0], self.shown[route])
        preview.until = 0
        if preview.call and not (await asyncio.wait([preview.call], timeout=2))[0]:
            return None
        return preview.id if preview.is_last and time.monotonic() - preview.since < MAX_EDIT_AGE else None

    def tidy(self, ctx: Context) -> None:
        route = ctx.input["route"]
        if turn := ctx.input["turn"]:
            ctx.join(turn)
            # The route's key puts it behind the delivery of the turn's reply.
            ctx.spawn(TIDYING, ctx.input | {"turn": None}, key=f"route:{route}", subject=route)
        else:
            ctx.step("delete", self._delete, ctx, route, ctx.input["id"])

    def _delete(self, ctx: Context, route: str, id: str) -> None:
        if self.app.engine.query("SISMEMBER", "previews", f"{route} {id}"):
            with suppress(UserError):
                link, address = self.app.part(Links).find(route)
                link.run(ctx, lambda: link.channel.delete(address, id))
            ctx.tx.redis("SREM", "previews", f"{route} {id}")
