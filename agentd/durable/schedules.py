"""Runs on a timetable. A schedule is a quiet run that waits for its slot, then spawns the work and its successor."""

import hashlib
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, model_validator

from agentd.durable.batch import Batch
from agentd.durable.context import Context
from agentd.durable.engine import Engine
from agentd.durable.records import Kind, Run
from agentd.errors import UserError
from agentd.storage.config import check_zone

SLOT = Kind("slot", queue="gateway", quiet=True)
MIN_INTERVAL, MAX_INTERVAL = 1, 10 * 366 * 86400
JUST_AFTER = 0.001


class Timetable(BaseModel, frozen=True):
    cron: str | None = None
    every: float | None = None  # seconds
    at: float | None = None  # one slot only
    zone: str = "UTC"

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if [self.cron, self.every, self.at].count(None) != 2:
            raise UserError("A timetable needs exactly one of `cron`, `every` and `at`.")
        if self.every is not None and not MIN_INTERVAL <= self.every <= MAX_INTERVAL:
            raise UserError(f"An interval must be between a second and ten years, not {self.every:g} seconds.")
        zone_named(self.zone)
        if self.cron is not None and not self.upcoming(time.time(), 1):
            raise UserError(f"The cron expression {self.cron!r} matches no date. Check its day and month.")
        return self

    def upcoming(self, after: float, count: int, since: float | None = None) -> list[datetime]:
        """The next slots, in the timetable's zone. Intervals count from the slot `since`, else from `after`."""
        zone = zone_named(self.zone)
        if self.at is not None:
            return [datetime.fromtimestamp(self.at, zone)] if self.at > after else []
        from agentd.durable import triggers

        trigger = triggers.interval(self.every, since or after) if self.every else triggers.Cron(self.cron or "", zone)
        slots: list[datetime] = []
        while len(slots) < count:
            if not (slot := trigger.get_next_fire_time(None, datetime.fromtimestamp(after + JUST_AFTER, UTC))):
                break
            slots.append(slot.astimezone(zone))
            after = slot.timestamp()
        return slots


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(check_zone(name))
    except ValueError as error:
        raise UserError(f"{error}.") from None


class Slot(BaseModel, frozen=True):
    """A schedule, and when it is next due."""

    name: str
    timetable: Timetable
    kind: Annotated[str, BeforeValidator(lambda kind: kind["name"] if isinstance(kind, dict) else kind)]
    input: Any
    options: dict[str, Any]
    due: float = 0

    def due_at(self, due: float) -> Self:
        return self.model_copy(update={"due": due})


class Schedules:
    """Only a slot's own run advances a schedule. The hash `schedules` is an index of those runs."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def set(self, tx: Batch, name: str, timetable: Timetable, kind: Kind, input: Any = None, **options: Any) -> None:
        """Spawn `kind` at each slot, with the input `{"input", "due"}`. Nothing changes if this is what is stored."""
        slot = Slot(name=name, timetable=timetable, kind=kind.name, input=input, options=options)
        old, now = self.get(name), self.engine.now()
        # An edit neither restarts an interval nor loses a slot that is overdue.
        if old and (old.due <= now or old.timetable == timetable):
            slot = slot.due_at(old.due)
        else:
            slot = slot.due_at(timetable.at or timetable.upcoming(now, 1)[0].timestamp())
        if old != Slot.model_validate_json(tx.encode(slot)):
            self.remove(tx, name)
            _await(tx, slot)

    def realign(self, tx: Batch) -> None:
        """After the clock went back: each recurring schedule waits for its first slot from now."""
        now = self.engine.now()
        for slot in self.all():
            if slot.timetable.at is None and (first := slot.timetable.upcoming(now, 1)[0].timestamp()) < slot.due:
                self.remove(tx, slot.name)
                _await(tx, slot.due_at(first))

    def remove(self, tx: Batch, name: str) -> None:
        """Work that has already been spawned goes on."""
        tx.cancel(f"schedule:{name}")
        tx.redis("HDEL", "schedules", name)

    def get(self, name: str) -> Slot | None:
        stored = self.engine.query("HGET", "schedules", name)
        return Slot.model_validate_json(stored) if stored else None

    def next(self, name: str) -> float | None:
        """When the next slot is due, in epoch seconds."""
        return slot.due if (slot := self.get(name)) else None

    def all(self, prefix: str = "") -> list[Slot]:
        """The soonest first."""
        stored = dict(self.engine.redis.hscan_iter("schedules", f"{prefix}*", count=1000))
        return sorted(map(Slot.model_validate_json, stored.values()), key=lambda slot: slot.due)

    def count(self) -> int:
        return int(self.engine.query("HLEN", "schedules"))


def fire(ctx: Context) -> None:
    """The handler of `SLOT`. The next slot is the first from now, so those missed in an outage make this one run."""
    slot = Slot.model_validate(ctx.input)

    def advance() -> None:
        id = _run_id(ctx.engine, f"{slot.name} {slot.due}")
        ctx.tx.spawn(ctx.engine.handlers[slot.kind].kind, {"input": slot.input, "due": slot.due}, id=id, **slot.options)
        ctx.tx.redis("HDEL", "schedules", slot.name)
        for following in slot.timetable.upcoming(max(ctx.clock(), slot.due), 1, since=slot.due):
            _await(ctx.tx, slot.due_at(following.timestamp()))

    ctx.step("fire", advance)


def _run_id(engine: Engine, slot: str) -> str:
    """An edit or a correction of the clock may bring back a slot that has fired. The id makes both the same run.

    A slot that a clock days ahead both planned and fired does not count, or the schedule would rest when that day came.
    """
    id = hashlib.sha256(slot.encode()).hexdigest()[:12]
    cause = engine.query("HGET", f"run:{id}", "cause")
    return _run_id(engine, id) if cause and engine.query("HEXISTS", f"run:{cause}", "misdated") else id


def abandon(run: Run, reason: str | None, tx: Batch) -> None:
    """A schedule ends with its slot's run, if that fails or is cancelled by hand."""
    tx.redis("HDEL", "schedules", run.input["name"])


def _await(tx: Batch, slot: Slot) -> None:
    tx.spawn(SLOT, slot, at=slot.due, group=f"schedule:{slot.name}")
    tx.redis("HSET", "schedules", slot.name, tx.encode(slot))
