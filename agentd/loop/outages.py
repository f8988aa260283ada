"""Tells the owner when work waits for a model, and frees it when the key, the day or the local server changes."""

import time

from agentd.durable import Context
from agentd.llm import local
from agentd.llm.models import CHANGED
from agentd.llm.provider import Held
from agentd.llm.spending import Payer
from agentd.loop.core import App


def install(app: App) -> None:
    last_seen = None

    def notice_change() -> None:
        nonlocal last_seen
        served = local.wanted(app.settings) and local.state(app.home)
        if last_seen != (current := (app.secrets.version(), app.models.spending.today(), served)):
            app.engine.emit(CHANGED)
            last_seen = current

    def tell(ctx: Context, payer: Payer, reason: str, incident: str) -> None:
        """Once in each conversation where the owner waits, and once for all background work."""
        conversation = payer.conversation or app.chats.default()
        with app.engine.batch(once=f"held {incident} {conversation if payer.attended else ''}") as tx:
            app.chats.say(tx, conversation, reason)
        if payer.attended:
            # For a client that waits on this very turn, and was not there the first time.
            with app.engine.batch(once=f"held {incident} {ctx.run.id}") as each:
                app.feed.add(each, conversation, "held", run=ctx.run.id, reason=reason, told=tx.applied)

    def problems() -> list[str]:
        found = [trouble.reason for trouble in app.models.troubles().values() if trouble.until > time.time()]
        if local.wanted(app.settings):
            found.append(local.state(app.home).get("problem", ""))
        try:
            app.models.key(app.settings.model)
        except Held as held:
            found.append(str(held))
        return list(dict.fromkeys(filter(None, found)))

    app.chores.append((1, notice_change))
    app.models.on_hold.append(tell)
    app.problems.append(problems)
