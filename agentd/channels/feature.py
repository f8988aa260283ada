"""Chat platforms."""

from collections.abc import Sequence
from typing import Any

from agentd.channels.arrivals import Arrivals
from agentd.channels.commands import commands
from agentd.channels.links import Link, Links
from agentd.channels.listener import Listener
from agentd.channels.models import ARRIVAL, DELETION, PREVIEW_CLEANUP
from agentd.channels.outbox import Outbox
from agentd.channels.previews import Previews
from agentd.channels.service import ChannelService
from agentd.channels.spec import ChannelSpec
from agentd.channels.store import ChannelStore
from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature
from agentd.loop.models import ANSWER_MARK, DELIVERY
from agentd.loop.views import RunView


def service(core: Core, specs: Sequence[ChannelSpec[Any]]) -> ChannelService:
    enabled = [spec for spec in specs if spec.settings_in(core.settings).is_on()]
    owners = [f"{spec.name}:{user}" for spec in enabled for user in spec.settings_in(core.settings).owners]
    return ChannelService(ChannelStore(core.engine, owners), core.chats, {spec.name: spec for spec in enabled})


def feature(core: Core, channels: ChannelService) -> Feature:
    links = Links({name: Link(core, channels, name) for name in channels.enabled})
    arrivals, previews = Arrivals(core, channels, links), Previews(core.live, core.secrets.redact, channels, links)
    outbox = Outbox(core.home, channels, links, previews)
    listeners = [Listener(link, channels.store, arrivals, previews, core.secrets.redact) for link in links.values()]
    return Feature(
        commands=commands(core, channels.store) if links else [],
        runs=[
            Handler(DELIVERY, outbox.deliver),
            Handler(ANSWER_MARK, outbox.mark_answered),
            Handler(ARRIVAL, arrivals.gather),
            Handler(DELETION, arrivals.delete),
            Handler(PREVIEW_CLEANUP, previews.clean_up),
        ],
        views=[RunView(DELIVERY, "Delivery", listed=False, about=lambda run: DELIVERY.input_of(run).text)],
        daemons=[Daemon("gateway", listener.serve) for listener in listeners],
        faults=lambda: [fault for listener in listeners for fault in listener.faults()],
        problems=outbox.problems,
    )
