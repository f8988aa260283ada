"""Which functions are live, and their triggers."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from redis.lock import Lock

from agentd.durable import Batch, Engine
from agentd.durable.schedules import Schedules
from agentd.errors import UserError
from agentd.sidecar.models import FUNCTION, Function, Source, Standing, Trigger, channel
from agentd.storage.config import Settings

LOCK_SECONDS = 5


class Chats(Protocol):
    """The way to the owner and to the agent."""

    def default(self) -> str: ...

    def notify(
        self, tx: Batch, conversation: str | None, text: str, route: str | None = None, *, outside: bool = False
    ) -> None: ...

    def wake(self, tx: Batch, conversation: str | None, text: str, route: str | None = None, **facts: Any) -> str: ...


class Catalog:
    def __init__(self, engine: Engine, settings: Settings, chats: Chats) -> None:
        self.engine = engine
        self.settings = settings
        self.chats = chats
        self.schedules = Schedules(engine)

    def get(self, name: str) -> Function | None:
        stored = self.engine.query("HGET", "functions", name)
        return Function.model_validate_json(stored) if stored else None

    def find(self, name: str) -> Function:
        if function := self.get(name):
            return function
        names = sorted(self.engine.query("HKEYS", "functions"))
        known = ", ".join(names[:30]) + ", …" * (len(names) > 30)
        raise UserError(
            f"No function is named {name!r}. " + (f"These are live: {known}." if names else "None is live.")
        )

    def all(self) -> list[Function]:
        stored = self.engine.query("HGETALL", "functions")
        return [Function.model_validate_json(stored[name]) for name in sorted(stored)]

    def source(self, file: str) -> Source | None:
        stored = self.engine.query("HGET", "function-files", file)
        return Source.model_validate_json(stored) if stored else None

    def sources(self) -> dict[str, Source]:
        stored = self.engine.query("HGETALL", "function-files")
        return {file: Source.model_validate_json(stored[file]) for file in sorted(stored)}

    def standing(self, name: str) -> Standing:
        return Standing.model_validate(self.engine.query("HGETALL", f"function:{name}"))

    def standings(self, names: Sequence[str]) -> list[Standing]:
        pipeline = self.engine.redis.pipeline(transaction=False)
        for name in names:
            pipeline.hgetall(f"function:{name}")
        return [Standing.model_validate(fields) for fields in pipeline.execute()]

    def note(self, tx: Batch, name: str, **fields: str | float | None) -> None:
        """Change a function's standing. None clears a field."""
        for field, value in fields.items():
            if value is None:
                tx.redis("HDEL", f"function:{name}", field)
            else:
                tx.redis("HSET", f"function:{name}", field, value)

    def upcoming(self, function: Function, count: int = 3) -> list[datetime]:
        slots = set()
        for schedule, timetable in function.timetables(self.settings.timezone).items():
            if due := self.schedules.next(schedule):
                slots |= {datetime.fromtimestamp(due, ZoneInfo(timetable.zone)), *timetable.upcoming(due, count - 1)}
        return sorted(slots)[:count]

    def describe(self, file: str) -> str:
        """What became of a file, for whoever saved it."""
        source = self.source(file) or Source(version="", error="It has been removed.")
        if source.error:
            kept = f"\nThe last good version of {', '.join(source.names)} still runs." if source.names else ""
            return f"functions/{file} was not deployed. {source.error}{kept}"
        return "\n".join(self._describe(function) for function in filter(None, map(self.get, source.names)))

    def _describe(self, function: Function) -> str:
        name = function.name
        if self.standing(name).pauses(function):
            return f"{name} is deployed but paused. The owner can start it with `agentd functions resume {name}`."
        parts = [f"{name} is live. Triggers: {'; '.join(function.triggers) or 'none, so it runs only when called'}."]
        if slots := self.upcoming(function):
            times = ", ".join(f"{slot:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") for slot in slots)
            parts.append(f"Next runs: {times} ({slots[0].tzinfo}).")
        if function.webhook:
            parts.append(f"The owner gets the webhook's secret from `agentd functions show {name}`.")
        return " ".join(parts)

    def start(self, tx: Batch, function: Function, trigger: Trigger, data: Any, outside: bool, **options: Any) -> str:
        input = {"input": {"trigger": trigger, "outside": outside}, "data": data}
        return tx.spawn(FUNCTION, input, **function.run_options, **options)

    def adopt(self, tx: Batch, file: str, chat: str, route: str | None) -> None:
        """A function reports to the chat where it was written, wherever it is edited later."""
        for name in source.names if (source := self.source(file)) else ():
            if (standing := self.standing(name)).removed or not standing.chat:
                self.note(tx, name, chat=chat, route=route, removed=None)

    def tell(self, tx: Batch, name: str, text: str, outside: bool = False) -> None:
        standing = self.standing(name)
        self.chats.notify(tx, standing.chat, text, standing.route, outside=outside)

    def locked(self) -> AbstractContextManager[object]:
        """Only one process at a time reads the catalog in order to change it."""
        return Lock(self.engine.redis, "functions-lock", LOCK_SECONDS, sleep=0.005, raise_on_release_error=False)

    @contextmanager
    def changing(self) -> Iterator[Batch]:
        with self.locked(), self.engine.batch() as tx:
            yield tx

    def replace(self, tx: Batch, old: Function | None, new: Function | None, is_paused: bool = False) -> None:
        """Put a version in the place of another, with its triggers unless it is paused."""
        timetables = new.timetables(self.settings.timezone) if new and not is_paused else {}
        if old:
            for schedule in set(old.schedules) - timetables.keys():
                self.schedules.remove(tx, schedule)
            for event in old.on:
                tx.unsubscribe(channel(event), old.name)
            tx.redis("HDEL", "functions", old.name)
            tx.redis("SREM", "functions-failing", old.name)
        if new:
            tx.redis("HSET", "functions", new.name, tx.encode(new))
            for schedule, timetable in timetables.items():
                self.schedules.set(tx, schedule, timetable, FUNCTION, {"trigger": "schedule"}, **new.run_options)
            for event in () if is_paused else new.on:
                tx.subscribe(channel(event), new.name, FUNCTION, {"trigger": "event", "on": event}, **new.run_options)

    def follow_zone(self) -> None:
        """Move the schedules, if the owner's time zone is not the one that they were set in."""
        if self.engine.query("GET", "functions-zone") == self.settings.timezone:
            return
        for name in self.engine.query("HKEYS", "functions"):
            with self.changing() as tx:
                if (function := self.get(name)) and not self.standing(name).pauses(function):
                    self.replace(tx, function, function)
        self.engine.query("SET", "functions-zone", self.settings.timezone)

    def pause(self, tx: Batch, function: Function, why: str) -> None:
        self.note(tx, function.name, paused=why)
        self.replace(tx, function, function, is_paused=True)
        if why == "failing":
            tx.redis("SADD", "functions-failing", function.name)

    def resume(self, tx: Batch, function: Function) -> None:
        self.note(tx, function.name, paused="no", failures=None, failing_since=None, repairs=None)
        self.replace(tx, function, function)


def digest(parts: Sequence[object]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:12]
