"""Connects live functions to their triggers and to the chats that they report to."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from agentd.durable import Batch, Engine
from agentd.durable.events import engine_name
from agentd.durable.schedules import Schedules
from agentd.loop.models import Button
from agentd.loop.store.chats import Chats
from agentd.sidecar.models import FUNCTION, Function, FunctionInput, Origin, Source, Trigger
from agentd.sidecar.store import FunctionStore
from agentd.storage.config import Settings


class Catalog:
    def __init__(self, engine: Engine, settings: Settings, chats: Chats) -> None:
        self.engine = engine
        self.settings = settings
        self.chats = chats
        self.store = FunctionStore(engine)
        self.schedules = Schedules(engine)

    def upcoming(self, function: Function, count: int = 3) -> list[datetime]:
        slots = set()
        for schedule, timetable in function.timetables(self.settings.timezone).items():
            if due := self.schedules.next(schedule):
                slots |= {datetime.fromtimestamp(due, ZoneInfo(timetable.zone)), *timetable.upcoming(due, count - 1)}
        return sorted(slots)[:count]

    def describe(self, file: str) -> str:
        """What became of a file, for whoever saved it."""
        source = self.store.source(file) or Source(version="", error="It has been removed.")
        if source.error:
            kept = f"\nThe last good version of {', '.join(source.names)} still runs." if source.names else ""
            return f"functions/{file} was not deployed. {source.error}{kept}"
        return "\n".join(self._describe(function) for function in filter(None, map(self.store.get, source.names)))

    def _describe(self, function: Function) -> str:
        name = function.name
        if self.store.status(name).pauses(function):
            return f"{name} is deployed but paused. The owner can start it with `/functions resume {name}`."
        parts = [f"{name} is live. Triggers: {'; '.join(function.triggers) or 'none, so it runs only when called'}."]
        if slots := self.upcoming(function):
            times = ", ".join(f"{slot:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") for slot in slots)
            parts.append(f"Next runs: {times} ({slots[0].tzinfo}).")
        if function.webhook:
            parts.append(f"The owner gets the webhook's secret from `agentd functions show {name}`.")
        return " ".join(parts)

    def start(self, tx: Batch, function: Function, trigger: Trigger, data: Any, outside: bool, **options: Any) -> str:
        input = FunctionInput(input=Origin(trigger=trigger, outside=outside), data=data)
        return tx.spawn(FUNCTION, input, **function.run_options, **options)

    def adopt(self, tx: Batch, file: str, chat: str, route: str | None) -> None:
        """A function reports to the chat where it was written, wherever it is edited later."""
        source = self.store.source(file)
        for name in source.names if source else ():
            status = self.store.status(name)
            if not status.chat or status.orphaned:
                self.store.update_status(tx, name, chat=chat, route=route, orphaned=None)

    def notify(self, tx: Batch, name: str, text: str, outside: bool = False, buttons: Sequence[Button] = ()) -> None:
        status = self.store.status(name)
        self.chats.notify(tx, status.chat, text, status.route, outside=outside, buttons=buttons)

    def replace(self, tx: Batch, old: Function | None, new: Function | None, is_paused: bool = False) -> None:
        """Put a version in the place of another, with its triggers unless it is paused."""
        timetables = new.timetables(self.settings.timezone) if new and not is_paused else {}
        if old:
            for schedule in set(old.schedules) - timetables.keys():
                self.schedules.remove(tx, schedule)
            for event in old.on:
                tx.unsubscribe(engine_name(event), old.name)
            self.store.delete(tx, old.name)
        if new:
            self.store.put(tx, new)
            for schedule, timetable in timetables.items():
                self.schedules.set(tx, schedule, timetable, FUNCTION, {"trigger": "schedule"}, **new.run_options)
            for event in () if is_paused else new.on:
                tx.subscribe(
                    engine_name(event), new.name, FUNCTION, {"trigger": "event", "on": event}, **new.run_options
                )

    def follow_zone(self) -> None:
        """Move the schedules, if the owner's time zone is not the one that they were set in."""
        if self.store.zone() == self.settings.timezone:
            return
        for name in self.store.names():
            with self.store.changing() as tx:
                if (function := self.store.get(name)) and not self.store.status(name).pauses(function):
                    self.replace(tx, function, function)
        self.store.set_zone(self.settings.timezone)

    def pause(self, tx: Batch, function: Function, why: str) -> None:
        self.store.update_status(tx, function.name, paused=why)
        self.replace(tx, function, function, is_paused=True)
        if why == "failing":
            self.store.add_failing(tx, function.name)

    def resume(self, tx: Batch, function: Function) -> None:
        self.store.update_status(tx, function.name, paused="no", failures=None, failing_since=None, repairs=None)
        self.replace(tx, function, function)
