"""Tells the owner when a command or function was stopped for filling the disk."""

import time

from agentd.loop.core import App
from agentd.safety.access import Access

NOTICE_INTERVAL = 3600  # a scheduled function may hit the reserve on every run


def install(app: App) -> None:
    def tell_owner(access: Access, reason: str) -> None:
        what = f"the function {access.function}" if access.function else "a command"
        with app.engine.batch(once=f"disk reserve {what} {time.time() // NOTICE_INTERVAL}") as tx:
            app.chats.notify(tx, None, f"I stopped {what} because {reason}")

    app.sandbox.on_disk_filled = tell_owner
