"""Tells the owner that stored data was lost: once in chat, and for some days in `status`."""

from agentd.loop.core import Core
from agentd.service import migrations
from agentd.service.repair import store


def announce(core: Core) -> None:
    migrations.check_not_emptied(core.home, core.engine)
    for text in store.unsent(core.engine):
        with core.engine.batch() as tx:
            store.mark_sent(tx, text)
            core.chats.notify(tx, None, text)


def problems(core: Core) -> list[str]:
    return [text] if (text := store.last_loss(core.engine)) else []
