"""Each conversation's settings and inbox, and the messages that go out of it."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentd.durable import Batch, Engine, Run, new_id
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.models import DELIVERY, IDLE_COMPACTION, JOB, TURN, Button, Chat, ChatMessage, TurnInput, work_of
from agentd.loop.store.entries import upgraded
from agentd.loop.store.feed import Feed
from agentd.loop.temporary import is_temporary
from agentd.storage.config import Settings

MAX_NOTICES = 50
MAX_LABEL_LENGTH = 60
DELIVERY_TTL = 90 * 86400
HIDE_NEXT_TTL = 86400


class Chats:
    def __init__(self, settings: Settings, engine: Engine, feed: Feed) -> None:
        self.settings = settings
        self.engine = engine
        self.feed = feed

    def get(self, conversation: str) -> Chat:
        return Chat.model_validate(self.engine.query("HGETALL", f"chat:{conversation}"))

    def exists(self, conversation: str) -> bool:
        return bool(self.engine.query("EXISTS", f"chat:{conversation}"))

    def is_private(self, conversation: str) -> bool:
        return self.get(conversation).private

    def require_private(self, conversation: str) -> None:
        if not self.is_private(conversation):
            raise UserError("This works only in a private chat with me.")

    def model_of(self, conversation: str | None) -> str:
        """The model that /model chose there. Empty for the default one."""
        return self.get(conversation).model if conversation else ""

    def runs(self, conversation: str) -> list[Run]:
        """The conversation's unfinished work."""
        return self.engine.members(work_of(conversation))

    def jobs(self, conversation: str) -> list[Run]:
        return [run for run in self.runs(conversation) if run.kind == JOB.name]

    def own_route(self, conversation: str) -> str:
        """The route of a conversation that is a chat app's own, such as `telegram:42`. Empty for any other."""
        channel, colon, _ = conversation.partition(":")
        route = self.get(conversation).route if colon else ""
        return route if route.startswith(f"{channel}:") else ""

    def update(self, tx: Batch, conversation: str, **fields: str | int) -> None:
        tx.redis("HSET", f"chat:{conversation}", *(part for pair in fields.items() for part in pair))

    def names(self, limit: int = 200) -> list[str]:
        """The most recently active first. A limit of 0 gives all."""
        return list(self.engine.query("ZREVRANGE", "chats", 0, limit - 1))

    def active_since(self, at: float) -> list[str]:
        return list(self.engine.query("ZRANGEBYSCORE", "chats", at, "+inf"))

    def default(self) -> str:
        """Where notices with no chat of their own go."""
        return str(self.settings.default_chat or self.engine.query("GET", "latest-private-chat") or "main")

    def set_default(self, tx: Batch, conversation: str) -> None:
        tx.redis("SET", "latest-private-chat", conversation)

    def clear_default(self, tx: Batch) -> None:
        tx.redis("DEL", "latest-private-chat")

    def show(self, tx: Batch, conversation: str, message: ChatMessage) -> None:
        """Put a message in the feed, and nowhere else."""
        self.feed.add(tx, conversation, "message", **dict(message))
        tx.redis("ZADD", "chats", time.time(), conversation)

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
        asks_secret: bool = False,
    ) -> None:
        """Send a message to the people in a conversation. The model is not told."""
        route = self.get(conversation).route if route is None else route
        message = ChatMessage(
            id=id or new_id(),
            text=text,
            run=tx.cause.id if tx.cause else None,
            route=route,
            notice=notice,
            outside=outside,
            buttons=tuple(buttons),
            files=tuple(files),
            interim=interim,
            asks_secret=asks_secret,
        )
        self.show(tx, conversation, message)
        if route:
            tx.spawn(DELIVERY, message, key=f"route:{route}", conversation=conversation, subject=route)

    def hide_next(self, tx: Batch, conversation: str, command: str) -> None:
        """Have the owner's next message complete this command line. An empty one ends the wait."""
        if command:
            tx.redis("SET", f"hide-next:{conversation}", json.dumps([command, time.time()]), "EX", HIDE_NEXT_TTL)
        else:
            tx.redis("DEL", f"hide-next:{conversation}")

    def awaited_command(self, conversation: str) -> tuple[str, float]:
        """The command line that waits for a hidden message, if any, and since when."""
        command, since = json.loads(self.engine.query("GET", f"hide-next:{conversation}") or '["", 0]')
        return command, since

    def distrust_labels(self, tx: Batch, labels: Sequence[str]) -> None:
        """Kept for good and for all chats, since a button can be tapped at any time."""
        tx.redis("SADD", "untrusted-labels", *labels)

    def is_untrusted_label(self, text: str) -> bool:
        return len(text) <= MAX_LABEL_LENGTH and bool(self.engine.query("SISMEMBER", "untrusted-labels", text))

    def note_delivery(self, tx: Batch, route: str, id: str, position: float | None) -> None:
        tx.redis("SET", f"delivered:{route}:{id}", position or 0, "EX", DELIVERY_TTL)

    def delivered_at(self, route: str, id: str) -> float | None:
        """The position in a chat of a message with buttons, once it has reached that chat."""
        position = self.engine.query("GET", f"delivered:{route}:{id}")
        return None if position is None else json.loads(position)  # a float would round a long id

    def was_delivered(self, route: str, id: str, before: float | None = None) -> bool:
        """Whether a message with buttons has reached a chat, and came before the given position there."""
        position = self.delivered_at(route, id)
        return position is not None and (before is None or position < before)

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
        """Send a notice at once, even during a turn. The model finds it in the transcript on its next turn."""
        if conversation and is_temporary(conversation) and not self.runs(conversation):
            conversation, route = None, None  # its client has gone, and would never see a reminder there
        conversation = conversation or self.default()
        if route == "":
            route = self.own_route(conversation)
        self.say(tx, conversation, text, route, outside=outside, buttons=buttons)
        self.mention(tx, conversation, f"This notice was sent to the owner:\n{text}", outside)

    def mention(self, tx: Batch, conversation: str, text: str, outside: bool = False) -> None:
        """Tell the model on its next turn, without starting one."""
        self.keep_for_next_turn(tx, conversation, UserEntry(text=text, origin="outside" if outside else "system"))

    def keep_for_next_turn(self, tx: Batch, conversation: str, entry: UserEntry) -> None:
        tx.redis("RPUSH", f"notices:{conversation}", tx.encode(entry.but(at=time.time())))
        tx.redis("LTRIM", f"notices:{conversation}", -MAX_NOTICES, -1)

    def wake(self, tx: Batch, conversation: str | None, text: str, route: str | None = None, **fields: Any) -> str:
        """Start a turn on a message from the daemon, after any turn in progress. `fields` are those of `UserEntry`."""
        return self.start_turn(tx, conversation or self.default(), [UserEntry(text=text, wakes=True, **fields)], route)

    def start_turn(
        self,
        tx: Batch,
        conversation: str,
        entries: Sequence[UserEntry],
        route: str | None = None,
        tag: list[str | int] | None = None,
    ) -> str:
        for entry in entries:
            tx.redis("RPUSH", f"inbox:{conversation}", tx.encode(entry.but(at=entry.at or time.time())))
        tx.redis("ZADD", "unparked", time.time(), conversation)
        work = work_of(conversation)
        tx.supersede(work, IDLE_COMPACTION)
        return tx.spawn(TURN, TurnInput(route=route, tag=tag), key=work, group=work, conversation=conversation)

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
                entry = upgraded(UserEntry.model_validate_json(item))
                if entry.at < before:
                    tx.redis("LREM", key, 1, item)
                    entries.append(entry)
        return sorted(entries, key=lambda entry: entry.at)

    def last_turns(self, before: float) -> dict[str, float]:
        """When the newest turn began, in each conversation that has had none since and is not parked."""
        found = self.engine.query("ZRANGEBYSCORE", "unparked", 0, before, "WITHSCORES")
        return dict(zip(found[::2], map(float, found[1::2]), strict=True))

    def idle_since(self, at: float) -> set[str]:
        """The conversations that are due to be parked or, if temporary, deleted."""
        unparked = self.engine.query("ZRANGEBYSCORE", "unparked", 0, at)
        # A temporary conversation that saw only commands or notices had no turn, so it is not in `unparked`.
        silent = self.engine.query("ZRANGEBYSCORE", "chats", 0, at)
        return {*unparked, *filter(is_temporary, silent)}

    def mark_parked(self, tx: Batch, conversation: str) -> None:
        tx.redis("ZREM", "unparked", conversation)

    def delete(self, tx: Batch, conversation: str) -> None:
        tx.redis("DEL", f"chat:{conversation}", f"inbox:{conversation}", f"notices:{conversation}")
        tx.redis("ZREM", "chats", conversation)
        self.feed.delete(tx, conversation)

    def realign(self, tx: Batch, now: float) -> None:
        """After the clock was set back, move the times of activity that lie in the future to now."""
        for index in ("chats", "unparked"):
            for conversation in self.engine.query("ZRANGEBYSCORE", index, now, "+inf"):
                tx.redis("ZADD", index, "XX", now, conversation)
