"""Runs on a timetable. A schedule is a quiet run that waits for its slot, then spawns the work and its successor."""

import hashlib
import json
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Self, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, model_validator

from agentd.durable.batch import Batch
from agentd.durable.context import Context
from agentd.durable.engine import Engine
from agentd.durable.handler import Handler
from agentd.durable.records import Kind, Run
from agentd.errors import UserError
from agentd.storage.config import check_zone

T = TypeVar("T")
MIN_INTERVAL, MAX_INTERVAL = 1, 10 * 366 * 86400
JUST_AFTER = 0.001  # seconds, so that a slot is not its own successor


class Timetable(BaseModel, frozen=True):
    cron: str | None = None
    every: float | None = None  # seconds
    at: float | None = None  # one slot only
    start: float | None = None  # a recurring one has no slot before this, and an interval counts from it
    zone: str = "UTC"

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if [self.cron, self.every, self.at].count(None) != 2:
            raise UserError("A timetable needs exactly one of `cron`, `every` and `at`.")
        if self.every is not None and not MIN_INTERVAL <= self.every <= MAX_INTERVAL:
            raise UserError(f"An interval must be between a second and ten years, not {self.every:g} seconds.")
        zone_named(self.zone)
        if self.cron is not None and not self.upcoming(time.time(), 1):
            raise UserError(f"The cron expression {self.cron!r} matches no date. Check its day and month.")
        return self

    def upcoming(self, after: float, count: int, since: float | None = None) -> list[datetime]:
        """The next slots, in the timetable's zone. Intervals count from `start`, the slot `since` or `after`."""
        zone = zone_named(self.zone)
        if self.at is not None:
            return [datetime.fromtimestamp(self.at, zone)] if self.at > after else []
        from agentd.durable import triggers

        origin = self.start or since or after
        trigger = triggers.interval(self.every, origin) if self.every else triggers.Cron(self.cron or "", zone)
        if self.start:
            after = max(after, self.start - 1)  # the start itself may be a slot
        slots: list[datetime] = []
        while len(slots) < count:
            slot = trigger.get_next_fire_time(None, datetime.fromtimestamp(after + JUST_AFTER, UTC))
            if not slot:
                break
            slots.append(slot.astimezone(zone))
            after = slot.timestamp()
        return slots


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(check_zone(name))
    except ValueError as error:
        raise UserError(f"{error}.") from None


class Scheduled(BaseModel, Generic[T], frozen=True):
    """The input of each run that a schedule starts."""

    input: T  # as given to `Schedules.set`
    due: float


class Slot(BaseModel, frozen=True):
    """A schedule, and when it is next due."""

    name: str
    timetable: Timetable
    # Older slots hold the whole kind, not only its name.
    kind: Annotated[str, BeforeValidator(lambda kind: kind["name"] if isinstance(kind, dict) else kind)]
    input: Any
    options: dict[str, Any]  # for `spawn`
    due: float = 0

    def due_at(self, due: float) -> Self:
        return self.model_copy(update={"due": due})


SLOT: Kind[Slot, None] = Kind("slot", Slot, None, queue="gateway", quiet=True, is_date=True)


class Schedules:
    """Only a slot's own run advances a schedule. The hash `schedules` is an index of those runs."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def set(
        self, tx: Batch, name: str, timetable: Timetable, kind: Kind[Any, Any], input: object = None, **options: Any
    ) -> None:
        """Spawn `kind` at each slot, with a `Scheduled` as its input. Setting the same schedule again does nothing."""
        slot = Slot(name=name, timetable=timetable, kind=kind.name, input=input, options=options)
        old, now = self.get(name), self.engine.now()
        # An edit neither restarts an interval nor loses a slot that is overdue.
        if old and (old.due <= now or old.timetable == timetable):
            slot = slot.due_at(old.due)
        else:
            slot = slot.due_at(timetable.at or timetable.upcoming(now, 1)[0].timestamp())
        if old != Slot.model_validate_json(tx.encode(slot)):
            self.remove(tx, name)
            _spawn_slot(tx, slot)

    def realign(self, tx: Batch) -> None:
        """After the clock went back: each recurring schedule waits for its first slot from now."""
        now = self.engine.now()
        for slot in self.all():
            if slot.timetable.at is not None:
                continue
            first = slot.timetable.upcoming(now, 1)[0].timestamp()
            if first < slot.due:
                self.remove(tx, slot.name)
                _spawn_slot(tx, slot.due_at(first))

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

    def dues(self, prefix: str) -> dict[str, float]:
        """When each is next due, by name. Quicker than `all`, which checks every timetable."""
        stored = self.engine.redis.hscan_iter("schedules", f"{prefix}*", count=1000)
        return {name: json.loads(slot)["due"] for name, slot in stored}

    def count(self) -> int:
        return int(self.engine.query("HLEN", "schedules"))


def fire(ctx: Context, slot: Slot) -> None:
    """The next slot is the first from now, so all the slots missed in an outage result in a single run."""

    def advance() -> None:
        id = _run_id(ctx.engine, f"{slot.name} {slot.due}")
        kind = ctx.engine.handlers[slot.kind].kind
        ctx.tx.spawn(kind, Scheduled(input=slot.input, due=slot.due), id=id, **slot.options)
        ctx.tx.redis("HDEL", "schedules", slot.name)
        for following in slot.timetable.upcoming(max(ctx.clock(), slot.due), 1, since=slot.due):
            _spawn_slot(ctx.tx, slot.due_at(following.timestamp()))

    ctx.step("fire", advance)


def _run_id(engine: Engine, slot: str) -> str:
    """An edit or a clock correction may bring back a slot that has fired. The same id keeps it from running twice.

    The exception is a slot that was planned and fired while the clock was days ahead. It gets a new id, or the
    schedule would skip that day when it really comes.
    """
    id = hashlib.sha256(slot.encode()).hexdigest()[:12]
    cause = engine.query("HGET", f"run:{id}", "cause")
    return _run_id(engine, id) if cause and engine.query("HEXISTS", f"run:{cause}", "misdated") else id


def _on_abort(run: Run, reason: str | None, tx: Batch) -> None:
    """A schedule ends with its slot's run, if that fails or is cancelled by hand."""
    tx.redis("HDEL", "schedules", SLOT.input_of(run).name)


def _spawn_slot(tx: Batch, slot: Slot) -> None:
    tx.spawn(SLOT, slot, at=slot.due, group=f"schedule:{slot.name}")
    tx.redis("HSET", "schedules", slot.name, tx.encode(slot))


SLOT_HANDLER = Handler(SLOT, fire, _on_abort)
