"""Messages into and out of conversations.

A `route` is a chat's address on a channel, such as `telegram:42`. An empty one means only the feed, which the
terminal, the console and HTTP read. None means wherever the conversation was last written to from.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agentd.durable import Batch, Engine, Kind, new_id
from agentd.llm.entries import UserEntry
from agentd.loop.feed import Feed
from agentd.loop.temporary import is_temporary
from agentd.storage.config import Settings

TURN = Kind("turn", attempts=12)
# The outbox: one run for each message to a channel, in order for each route. Its input is the message event.
DELIVERY = Kind("delivery", queue="gateway", quiet=True)
NOTICES_KEPT = 50
DELIVERY_TTL = 90 * 86400


class Button(BaseModel, frozen=True):
    label: str
    command: str  # the chat command that a tap stands for


class Chat(BaseModel, frozen=True):
    route: str = ""
    private: bool = True


def work_of(conversation: str) -> str:
    """The key that a conversation's turns share, and the group of all that /stop cancels."""
    return f"chat:{conversation}"


class Chats:
    def __init__(self, settings: Settings, engine: Engine, feed: Feed) -> None:
        self.settings = settings
        self.engine = engine
        self.feed = feed

    def get(self, conversation: str) -> Chat:
        return Chat.model_validate(self.engine.query("HGETALL", f"chat:{conversation}"))

    def own_route(self, conversation: str) -> str:
        """The route of a conversation that is a chat app's own, such as `telegram:42`. Empty for any other."""
        channel, colon, _ = conversation.partition(":")
        route = self.get(conversation).route if colon else ""
        return route if route.startswith(f"{channel}:") else ""

    def update(self, tx: Batch, conversation: str, **fields: str | int) -> None:
        tx.redis("HSET", f"chat:{conversation}", *(part for pair in fields.items() for part in pair))

    def names(self, limit: int = 200) -> list[str]:
        """The most recently active first."""
        return list(self.engine.query("ZREVRANGE", "chats", 0, limit - 1))

    def active_since(self, at: float) -> list[str]:
        return list(self.engine.query("ZRANGEBYSCORE", "chats", at, "+inf"))

    def default(self) -> str:
        """Where notices with no chat of their own go."""
        return str(self.settings.default_chat or self.engine.query("GET", "latest-private-chat") or "main")

    def show(self, tx: Batch, conversation: str, role: str, text: str, **details: Any) -> dict[str, Any]:
        """Put a message in the feed, and nowhere else."""
        message = {"id": new_id(), "role": role, "text": text, "at": time.time(), "run": tx.cause and tx.cause.id}
        message |= {"notice": False, "outside": False, "buttons": (), "files": (), **details}
        self.feed.add(tx, conversation, "message", **message)
        tx.redis("ZADD", "chats", time.time(), conversation)
        return message

    def say(
        self,
        tx: Batch,
        conversation: str,
        text: str,
        route: str | None = None,
        *,
        notice: bool = True,
        outside: bool = False,
        buttons: Sequence[Button] = (),
        files: Sequence[Path] = (),
        id: str | None = None,
        interim: bool = False,
    ) -> None:
        """Send a message to the people in a conversation. The model is not told.

        An `interim` message is a part of a reply whose turn goes on.
        """
        route = self.get(conversation).route if route is None else route
        details = {"route": route, "notice": notice, "outside": outside, "buttons": buttons, "files": files}
        message = self.show(tx, conversation, "assistant", text, id=id or new_id(), interim=interim, **details)
        if route:
            tx.spawn(DELIVERY, message, key=f"route:{route}", conversation=conversation, subject=route)

    def note_delivery(self, tx: Batch, route: str, id: str, position: float | None) -> None:
        tx.redis("SET", f"delivered:{route}:{id}", position or 0, "EX", DELIVERY_TTL)

    def was_delivered(self, route: str, id: str, before: float | None = None) -> bool:
        """Whether a message with buttons has reached a chat, and stands above the given position there."""
        position = self.engine.query("GET", f"delivered:{route}:{id}")
        return position is not None and (before is None or float(position) < before)

    def notify(
        self,
        tx: Batch,
        conversation: str | None,
        text: str,
        route: str | None = None,
        *,
        outside: bool = False,
        buttons: Sequence[Button] = (),
    ) -> None:
        """Send a notice now, never behind a busy turn. The model finds it in the transcript on its next turn."""
        if conversation and is_temporary(conversation) and not self.engine.members(work_of(conversation)):
            conversation, route = None, None  # its client has gone, and would never see a reminder there
        conversation = conversation or self.default()
        if route == "":
            route = self.own_route(conversation)
        self.say(tx, conversation, text, route, outside=outside, buttons=buttons)
        self.mention(tx, conversation, f"This notice was sent to the owner:\n{text}", outside)

    def mention(self, tx: Batch, conversation: str, text: str, outside: bool = False) -> None:
        """Tell the model on its next turn, without starting one."""
        entry = UserEntry(text=text, origin="outside" if outside else "system", at=time.time())
        tx.redis("RPUSH", f"notices:{conversation}", tx.encode(entry))
        tx.redis("LTRIM", f"notices:{conversation}", -NOTICES_KEPT, -1)

    def wake(self, tx: Batch, conversation: str | None, text: str, route: str | None = None, **facts: Any) -> str:
        """Start a turn on a message from the daemon, after any turn in progress. `facts` are fields of `UserEntry`."""
        return self.start_turn(tx, conversation or self.default(), [UserEntry(text=text, wakes=True, **facts)], route)

    def start_turn(
        self, tx: Batch, conversation: str, entries: Sequence[UserEntry], route: str | None = None, tag: Any = None
    ) -> str:
        for entry in entries:
            tx.redis("RPUSH", f"inbox:{conversation}", tx.encode(entry.but(at=entry.at or time.time())))
        tx.redis("ZADD", "unparked", time.time(), conversation)
        work = work_of(conversation)
        return tx.spawn(TURN, {"route": route, "tag": tag}, key=work, group=work, conversation=conversation)

    def has_waiting(self, conversation: str) -> bool:
        return bool(self.engine.query("EXISTS", f"inbox:{conversation}"))

    def drain(self, tx: Batch, conversation: str, before: float = float("inf")) -> list[UserEntry]:
        """What has arrived since the last turn began. It leaves the inbox when `tx` is stored."""
        lists = f"inbox:{conversation}", f"notices:{conversation}"
        pipeline = self.engine.redis.pipeline(transaction=False)
        for key in lists:
            pipeline.lrange(key, 0, -1)
        entries = []
        for key, items in zip(lists, pipeline.execute(), strict=True):
            for item in items:
                if (entry := UserEntry.model_validate_json(item)).at < before:
                    tx.redis("LREM", key, 1, item)
                    entries.append(entry)
        return sorted(entries, key=lambda entry: entry.at)
