"""What people see of a conversation: recent events in a Redis stream, and every message in a file."""

import json
import mmap
import os
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from agentd.durable import Batch, Engine
from agentd.loop.temporary import is_temporary
from agentd.storage.home import Home

Event = dict[str, Any]
LIVE = "live"  # the channel on which every event of every conversation is published as it happens
MAX_EVENTS = 200
OUTCOME_TTL = 90 * 86400


class Feed:
    def __init__(self, home: Home, engine: Engine) -> None:
        self.home = home
        self.engine = engine

    def add(self, tx: Batch, conversation: str, type: str, **data: Any) -> None:
        event = tx.encode({"type": type, "conversation": conversation, **data})
        tx.redis("XADD", f"feed:{conversation}", "*", "event", event)
        if not is_temporary(conversation):
            tx.redis("SADD", "unarchived", conversation)
        tx.redis("PUBLISH", LIVE, event)

    def add_answer(self, tx: Batch, conversations: Iterable[str], question: str, outcome: str) -> None:
        """Record how a question ended, for the messages that asked it."""
        tx.redis("SET", f"outcome:{question}", outcome, "NX", "EX", OUTCOME_TTL)
        for conversation in conversations:
            self.add(tx, conversation, "answered", question=question, answer=outcome)

    def flash(self, conversation: str, type: str, **data: Any) -> None:
        """Publish an event to current listeners, without storing it."""
        event = {"type": type, "conversation": conversation, "flash": True, "at": time.time(), **data}
        self.engine.query("PUBLISH", LIVE, self.engine.encode(event))

    def subscribe(self) -> Iterator[Event | None]:
        """Every event from now on, without end. None marks a new connection, before which some may have been lost."""
        with self.engine.redis.pubsub() as events:
            events.subscribe(LIVE)
            while True:
                if message := events.get_message(timeout=3600):
                    yield json.loads(message["data"]) if message["type"] == "message" else None

    def cursor(self, conversation: str) -> str:
        newest = self.engine.query("XREVRANGE", f"feed:{conversation}", "+", "-", "COUNT", 1)
        return str(newest[0][0]) if newest else "0-0"

    def after(self, conversation: str, cursor: str) -> list[Event]:
        """A reply, and the end of a turn, are on disk before they are shown."""
        milliseconds, sequence = position(cursor)
        stored = self.engine.query("XRANGE", f"feed:{conversation}", f"{milliseconds}-{sequence + 1}", "+")
        events = [json.loads(fields["event"]) | {"cursor": id} for id, fields in stored]
        if any(event["type"] != "tool" and event.get("role") != "user" for event in events):
            self.engine.sync()
        return events

    def messages(self, conversation: str, limit: int = 200) -> list[Event]:
        """The newest messages, oldest first. A question has an `answer`, which is None while it is open."""
        # Read before the file, so that an archiving in between cannot hide a message.
        events = self.after(conversation, "0-0")
        archived = list(islice(_backwards(self.file(conversation)), limit))[::-1]
        last = position(archived[-1]["cursor"]) if archived else (0, 0)
        recent = _unarchived(events, self.file(conversation), last)
        messages = (archived + recent)[-limit:]
        if questions := [message for message in messages if question_of(message)]:
            outcomes = self.engine.query("MGET", *(f"outcome:{question_of(message)}" for message in questions))
            for message, outcome in zip(questions, outcomes, strict=True):
                message["answer"] = outcome
        return messages

    def file(self, conversation: str) -> Path:
        """One message on each line, only ever appended to. A crash may leave a line that is not JSON."""
        return self.home.conversation(conversation) / "messages.jsonl"

    def archive(self) -> None:
        """Bring every conversation's file up to date, and trim its stream."""
        for conversation in self.engine.query("SMEMBERS", "unarchived"):
            file = self.file(conversation)
            file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(file.parent.parent / ".lock"):
                self._archive(conversation, file)

    def delete(self, tx: Batch, conversation: str) -> None:
        tx.redis("DEL", f"feed:{conversation}")

    def drop_archived(self, tx: Batch, conversation: str) -> None:
        """Drop the events of an idle conversation. Its messages stay in the file."""
        events = self.after(conversation, "0-0")
        if not self.engine.query("SISMEMBER", "unarchived", conversation):
            for event in events:
                tx.redis("XDEL", f"feed:{conversation}", event["cursor"])

    def _archive(self, conversation: str, file: Path) -> None:
        events = self.after(conversation, "0-0")
        last = position(next(_backwards(file), {"cursor": "0-0"})["cursor"])
        new = _unarchived(events, file, last)
        self.engine.sync()  # or the file could keep a message that a power cut takes from Redis
        with file.open("a+b") as out:
            if out.tell() and os.pread(out.fileno(), 1, out.tell() - 1) != b"\n":
                out.write(b"\n")  # a crash cut the last line short
            out.writelines(json.dumps(event, ensure_ascii=False).encode() + b"\n" for event in new)
            out.flush()
            os.fsync(out.fileno())
        if len(events) > MAX_EVENTS:
            self.engine.query("XDEL", f"feed:{conversation}", *(event["cursor"] for event in events[:-MAX_EVENTS]))
        self.engine.query("SREM", "unarchived", conversation)
        if events and self.cursor(conversation) != events[-1]["cursor"]:  # more arrived meanwhile
            self.engine.query("SADD", "unarchived", conversation)


def question_of(message: Event) -> str:
    """The id of the request for approval that a message shows, if any."""
    command: str = message["buttons"][-1]["command"] if message.get("buttons") else ""
    return command.removeprefix("/deny ") if command.startswith("/deny ") else ""


def position(cursor: str) -> tuple[int, int]:
    milliseconds, _, sequence = cursor.partition("-")
    return int(milliseconds), int(sequence or 0)


def _unarchived(events: list[Event], file: Path, last: tuple[int, int]) -> list[Event]:
    """The messages that are not in the file, whose last position is given."""
    messages = [event for event in events if event["type"] == "message"]
    if messages and position(events[-1]["cursor"]) < last:
        # The stream was lost and begun anew, and the file has positions from a clock that was ahead.
        archived = {message.get("id") for message in _backwards(file)}
        return [message for message in messages if message["id"] not in archived]
    return [message for message in messages if position(message["cursor"]) > last]


def _backwards(file: Path) -> Iterator[Event]:
    if not file.exists() or not file.stat().st_size:
        return
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = len(text)
        while end > 0:
            start = text.rfind(b"\n", 0, end - 1) + 1
            try:
                yield json.loads(text[start:end])
            except ValueError:
                pass
            finally:
                end = start
