"""Tells the owner that stored data was lost: once in chat, and for some days in `status`."""

from agentd.channels.service import ChannelService
from agentd.loop.core import Core
from agentd.service import migrations
from agentd.service.repair import store
from agentd.storage.files import read_text, write_atomically

OWNER_CHATS = "owner-chats"  # a file of routes, since those in Redis vanish with it


def announce(core: Core, channels: ChannelService) -> None:
    # Read before the check, or a store that vanished just after it would empty the file.
    routes = sorted(f"{name}:{address}" for name in channels.enabled for address in channels.owner_chats(name))
    migrations.check_not_emptied(core.home, core.engine)
    file = core.home.root / OWNER_CHATS
    saved = read_text(file).split()
    for text in store.unsent(core.engine):
        with core.engine.batch() as tx:
            store.mark_sent(tx, text)
            core.chats.notify(tx, None, text)
            if text == migrations.VANISHED:
                for route in set(saved) - {core.chats.get(core.chats.default()).route}:
                    if route.partition(":")[0] in channels.enabled:
                        core.chats.notify(tx, route, text, route)
    if routes != saved:
        write_atomically(file, "".join(f"{route}\n" for route in routes))


def problems(core: Core) -> list[str]:
    return [text] if (text := store.last_loss(core.engine)) else []
