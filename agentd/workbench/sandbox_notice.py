"""Tells the owner what the sandbox had to do, such as stopping a command that filled the disk."""

import re
import time

from agentd.loop.store.chats import Chats

NOTICE_INTERVAL = 3600  # a scheduled function may cause the same notice on every run


def tell_owner(chats: Chats, text: str) -> None:
    without_figures = re.sub(r"[\d,]+ MB", "", text)
    with chats.engine.batch(once=f"sandbox notice {without_figures} {time.time() // NOTICE_INTERVAL}") as tx:
        chats.notify(tx, None, text)
