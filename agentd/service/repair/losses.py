"""Tells the owner that stored data was lost: once in chat, and for some days in `status`."""

from agentd.loop.core import Core
from agentd.service import migrations
from agentd.service.repair import store


def announce(core: Core) -> None:
    migrations.stamp_if_new(core.home, core.engine.redis)  # the store may also vanish under a running daemon
    for text in store.unsent(core.engine.redis):
        with core.engine.batch() as tx:
            store.mark_sent(tx, text)
            core.chats.notify(tx, None, text)


def problems(core: Core) -> list[str]:
    return [text] if (text := store.last_loss(core.engine.redis)) else []
