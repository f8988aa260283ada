"""Chat platforms. An adapter is imported only in the gateway, and only if its channel is on."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

from agentd.channels import outbox
from agentd.channels.access import GROUP_HELP, ChannelAccess
from agentd.channels.arrivals import ARRIVAL, Arrivals
from agentd.channels.links import Link, Links
from agentd.channels.listener import Listener
from agentd.channels.previews import TIDYING, Previews
from agentd.loop.chats import DELIVERY
from agentd.loop.core import App, Command
from agentd.service import presence


def install(app: App) -> None:
    if app.settings.telegram.token:
        # 12 MB, for Telegram Passport and for httpx's command line.
        unused = "cryptography.hazmat.backends", "httpx._main"
        add(app, "telegram", "agentd.channels.telegram.adapter:Telegram", app.settings.telegram.owners, unused)
    if app.settings.slack.bot_token:
        add(app, "slack", "agentd.channels.slack.adapter:Slack", app.settings.slack.owners)
    app.handle(DELIVERY, partial(outbox.deliver, app))
    app.handle(ARRIVAL, app.part(Arrivals).gather)
    app.handle(TIDYING, app.part(Previews).tidy)
    app.problems.append(partial(outbox.problems, app))


def add(app: App, name: str, adapter: str, owners: Iterable[str], unused: Sequence[str] = ()) -> None:
    """Turn a channel on. `adapter` is its class, as `module:Class`. Its SDK must do without the `unused` modules."""
    link = app.part(Links)[name] = Link(app, name, adapter, unused)
    listener, roster = Listener(app, link), app.part(ChannelAccess)
    roster.configured |= {f"{name}:{owner}" for owner in owners}

    async def serve() -> None:
        await listener.serve(f"{presence.machine()}:{os.getpid()}")

    app.services["gateway"].append(serve)
    app.faults.append(listener.faults)
    app.commands["attach"] = Command("Continue another conversation here: /attach NAME, /attach off", roster.attach)
    app.commands["group"] = Command(GROUP_HELP, roster.group)
