"""Chat platforms. An adapter is imported only in the gateway, and only if its channel is on."""

from collections.abc import Iterable, Sequence
from functools import partial

from agentd.channels import outbox
from agentd.channels.access import GROUP_HELP, ChannelAccess
from agentd.channels.arrivals import ARRIVAL, Arrivals
from agentd.channels.links import Link, Links
from agentd.channels.listener import Listener
from agentd.channels.previews import TIDYING, Previews
from agentd.durable import Handler, untyped
from agentd.durable.presence import process_name
from agentd.loop.core import Core
from agentd.loop.feature import Command, Daemon, Feature
from agentd.loop.models import DELIVERY


def feature(app: Core) -> Feature:
    listeners = []
    if app.settings.telegram.token:
        # 12 MB, for Telegram Passport and for httpx's command line.
        unused = "cryptography.hazmat.backends", "httpx._main"
        listeners.append(
            connect(app, "telegram", "agentd.channels.telegram.adapter:Telegram", app.settings.telegram.owners, unused)
        )
    if app.settings.slack.bot_token:
        listeners.append(connect(app, "slack", "agentd.channels.slack.adapter:Slack", app.settings.slack.owners))
    access = app.part(ChannelAccess)
    commands = [
        Command("attach", "Continue another conversation here: /attach NAME, /attach off", access.attach),
        Command("group", GROUP_HELP, access.group),
    ]
    return Feature(
        commands=commands if listeners else [],
        runs=[
            Handler(DELIVERY, untyped(partial(outbox.deliver, app))),
            Handler(ARRIVAL, untyped(app.part(Arrivals).gather)),
            Handler(TIDYING, untyped(app.part(Previews).tidy)),
        ],
        daemons=[Daemon("gateway", partial(_serve, listener)) for listener in listeners],
        faults=lambda: [fault for listener in listeners for fault in listener.faults()],
        problems=partial(outbox.problems, app),
    )


def connect(app: Core, name: str, adapter: str, owners: Iterable[str], unused: Sequence[str] = ()) -> Listener:
    """Turn a channel on. `adapter` is its class, as `module:Class`. Its SDK must do without the `unused` modules."""
    link = app.part(Links)[name] = Link(app, name, adapter, unused)
    app.part(ChannelAccess).configured |= {f"{name}:{owner}" for owner in owners}
    return Listener(app, link)


async def _serve(listener: Listener) -> None:
    await listener.serve(process_name())
