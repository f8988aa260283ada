"""Tells the owner when a command or function was stopped for a reason that concerns them, such as a full disk."""

import time

from agentd.loop.store.chats import Chats
from agentd.safety.access import Access

NOTICE_INTERVAL = 3600  # a scheduled function may hit the reserve on every run


def tell_owner(chats: Chats, access: Access, reason: str) -> None:
    what = f"the function {access.function}" if access.function else "a command"
    with chats.engine.batch(once=f"stopped {what} {reason[:20]} {time.time() // NOTICE_INTERVAL}") as tx:
        chats.notify(tx, None, f"I stopped {what} because {reason}")
