"""Recurring runs. A schedule is one quiet run that waits for its slot, then spawns the work and its own successor."""

import hashlib
import json
import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, ConfigDict, model_validator

from agentd.durable.batch import Batch
from agentd.durable.context import Context
from agentd.durable.engine import Engine
from agentd.durable.records import Kind
from agentd.errors import Problem

SLOT = Kind("slot", queue="gateway", quiet=True)
SHORTEST_INTERVAL, LONGEST_INTERVAL = 1, 10 * 366 * 86400
JUST_AFTER = 0.001


class Timetable(BaseModel):
    model_config = ConfigDict(frozen=True)

    cron: str | None = None
    every: float | None = None
    zone: str = "UTC"

    @model_validator(mode="after")
    def _has_a_next_time(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise Problem("A timetable needs either `cron` or `every`.")
        if self.every is not None and not SHORTEST_INTERVAL <= self.every <= LONGEST_INTERVAL:
            raise Problem(f"An interval must be between a second and ten years, not {self.every:g} seconds.")
        try:
            ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise Problem(f"{self.zone!r} is not a time zone such as Europe/Oslo.") from None
        if not self.upcoming(time.time(), 1):
            raise Problem(f"The cron expression {self.cron!r} matches no date. Check its day and month.")
        return self

    def upcoming(self, after: float, count: int, since: float | None = None) -> list[datetime]:
        """The next slots, in the timetable's zone. Intervals count from the slot `since`, else from `after`."""
        from agentd.durable import triggers

        zone = ZoneInfo(self.zone)
        trigger = triggers.interval(self.every, since or after) if self.every else triggers.Cron(self.cron or "", zone)
        slots: list[datetime] = []
        while len(slots) < count:
            if not (slot := trigger.get_next_fire_time(None, datetime.fromtimestamp(after + JUST_AFTER, UTC))):
                break
            slots.append(slot.astimezone(zone))
            after = slot.timestamp()
        return slots


class Schedules:
    """The waiting run is the only record of a schedule, so reading one cannot advance it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def set(self, tx: Batch, name: str, timetable: Timetable, kind: Kind, input: Any = None, **options: Any) -> None:
        """Spawn `kind` at each slot, with the input `{"input", "due"}`. Nothing changes if this is what is stored."""
        described = {"name": name, "timetable": timetable, "kind": asdict(kind), "input": input, "options": options}
        plan = json.loads(self.engine.encode(described))
        old, now = self._slot(name), self.engine.now()
        if old and old["plan"] == plan:
            return
        # An edit neither restarts an interval nor loses a slot that is overdue.
        if old and (old["due"] <= now or old["plan"]["timetable"] == plan["timetable"]):
            due = old["due"]
        else:
            due = timetable.upcoming(now, 1)[0].timestamp()
        self.remove(tx, name)
        _await_slot(tx, plan, due)

    def remove(self, tx: Batch, name: str) -> None:
        """Work that has already been spawned goes on."""
        tx.cancel(f"schedule:{name}")

    def next(self, name: str) -> float | None:
        """When the next slot is due, in epoch seconds."""
        slot = self._slot(name)
        return slot["due"] if slot else None

    def _slot(self, name: str) -> dict[str, Any] | None:
        slots = self.engine.members(f"schedule:{name}")
        return slots[-1].input if slots else None


def fire(ctx: Context) -> None:
    """The handler of `SLOT`. The next slot is the first from now, so those missed in an outage make this one run."""
    plan, due = ctx.input["plan"], ctx.input["due"]

    def advance() -> None:
        # An edit may bring back a slot just as it fires. The id makes both the same run.
        id = hashlib.sha256(f"{plan['name']} {due}".encode()).hexdigest()[:12]
        ctx.tx.spawn(Kind(**plan["kind"]), {"input": plan["input"], "due": due}, id=id, **plan["options"])
        for slot in Timetable(**plan["timetable"]).upcoming(max(ctx.clock(), due), 1, since=due):
            _await_slot(ctx.tx, plan, slot.timestamp())

    ctx.step("fire", advance)


def _await_slot(tx: Batch, plan: dict[str, Any], due: float) -> None:
    tx.spawn(SLOT, {"plan": plan, "due": due}, at=due, group=f"schedule:{plan['name']}")
