"""Delivers a message to a channel, a part at a time. A part is sent again if its confirmation was lost."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from agentd.channels.access import ChannelAccess
from agentd.channels.links import Link, Links
from agentd.channels.previews import Previews
from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.models import DELIVERY, Button
from agentd.safety.boundary import Boundary


def deliver(app: Core, ctx: Context) -> None:
    message = ctx.input
    link, address = app.part(Links).find(message["route"])
    # What no run sent is the answer to a command, such as the one that closes a group.
    if message["run"] and app.part(ChannelAccess).is_closed(message["route"]):
        raise UserError("That chat is no longer paired or allowed.")
    buttons = [Button(**button) for button in message["buttons"]]
    channel, text = link.ready(), message["text"] or "…" * bool(buttons)
    # A question shows exactly what it asks about, and a reply is the model's own words.
    parts = channel.split(channel.respell(text) if message["notice"] and not buttons else text)

    def send(part: Any, number: int) -> None:
        if number == 1 and not message["notice"] and (id := link.run(ctx, lambda: _replace(app, link, message, part))):
            ctx.tx.redis("SREM", "previews", f"{message['route']} {id}")
        else:
            shown = buttons if number == len(parts) else []
            position = link.run(ctx, lambda: _send(app, link, message["route"], part, shown))
            if shown:
                app.chats.note_delivery(ctx.tx, message["route"], message["id"], position)

    def send_file(file: Path) -> None:
        content = Boundary.around(app.home).read(file)
        link.run(ctx, lambda: link.channel.send_file(address, file.name, content))

    for number, part in enumerate(parts, 1):
        ctx.step("part", send, part, number)
    for file in message["files"]:
        ctx.step("file", send_file, Path(file))


async def _send(app: Core, link: Link, route: str, part: Any, buttons: list[Button]) -> float | None:
    position = await link.channel.send(route.partition(":")[2], part, buttons)
    app.part(Previews).displace(route)
    return position


async def _replace(app: Core, link: Link, message: dict[str, Any], part: Any) -> str | None:
    """Turn the preview into the reply, and return its id, if that can be done."""
    with suppress(UserError):
        if id := await app.part(Previews).surrender(message["route"], message["run"], message.get("interim", False)):
            is_done = await link.call(link.channel.finish(message["route"].partition(":")[2], part, id))
            return id if is_done else None
    return None


def problems(app: Core) -> list[str]:
    """The newest failure in each chat."""
    failed = {run.subject: run for run in reversed(app.engine.runs(20, kind=DELIVERY.name, status="failed"))}
    return [
        f"A message to {route} was not delivered. {run.error} `agentd runs retry {run.id}` sends it again."
        for route, run in failed.items()
    ]
