"""Tells the owner when work waits for a model, and frees it when the key, the day or the local server changes."""

import time

from agentd.durable import Context
from agentd.llm import local
from agentd.llm.base import Blocked
from agentd.llm.models import CHANGED
from agentd.llm.spending import Payer
from agentd.loop.core import Core
from agentd.loop.feature import Feature, Features, PeriodicTask
from agentd.loop.store.chats import Chats


def feature(core: Core) -> Feature:
    last_seen = None

    def notice_change() -> None:
        nonlocal last_seen
        served = local.wanted(core.settings) and local.state(core.home)
        current = core.secrets.version(), core.models.spending.today(), served
        if current != last_seen:
            core.engine.emit(CHANGED)
            last_seen = current

    def problems() -> list[str]:
        found = [outage.reason for outage in core.models.outages().values() if outage.until > time.time()]
        if local.wanted(core.settings):
            found.append(local.state(core.home).get("problem", ""))
        try:
            core.models.key(core.settings.model)
        except Blocked as blocked:
            found.append(str(blocked))
        return list(dict.fromkeys(filter(None, found)))

    return Feature(periodic_tasks=[PeriodicTask(1, notice_change)], problems=problems)


def tell(chats: Chats, features: Features, ctx: Context, payer: Payer, reason: str, incident: str) -> None:
    """Once in each conversation where the owner waits, and once for all background work."""
    conversation = payer.conversation or chats.default()
    with chats.engine.batch(once=f"held {incident} {conversation if payer.attended else ''}") as tx:
        chats.say(tx, conversation, reason)
    if payer.attended:
        # A client that waits for this turn may have missed the notice above, which is sent only once.
        with chats.engine.batch(once=f"held {incident} {ctx.run.id}") as each:
            chats.feed.add(each, conversation, "held", run=ctx.run.id, reason=reason, told=tx.applied)
    for hooks in features.hooks:
        hooks.on_hold(ctx, payer, reason)
