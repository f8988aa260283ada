"""Reminders and scheduled tasks: what the tools, the commands and the console can do with them, and their runs."""

import time
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel

from agentd.durable import Batch, Context, Kind
from agentd.durable.schedules import Schedules, Slot, Timetable, zone_named
from agentd.errors import UserError
from agentd.loop import subagents
from agentd.loop.models import work_of
from agentd.loop.scope import Outcome, Scope
from agentd.loop.store.chats import Chats

# In the gateway, beside the clock and the outbox, so that no busy worker holds a reminder up.
REMINDER = Kind("reminder", queue="gateway")
PREFIX = "reminder:"
MAX_PENDING = 100_000
MAX_TEXT_LENGTH = 20_000
LATE_AFTER = 30


class ScheduleRequest(BaseModel, frozen=True):
    """What someone asks for. In a change, whatever is left out stays as it is."""

    at: str | None = None
    cron: str | None = None
    zone: str | None = None
    say: str | None = None
    task: str | None = None


class Reminder(BaseModel, frozen=True):
    id: str
    timetable: Timetable
    text: str
    is_task: bool  # a sub-agent runs the text; otherwise it is sent as it is
    chat: str
    route: str | None
    private: bool
    exposed: bool  # the text was written after outside text was read
    due: float = 0  # when it next fires; filled in on reading

    @classmethod
    def of(cls, slot: Slot) -> Self:
        return cls(**slot.input, timetable=slot.timetable, due=slot.due)

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, zone_named(self.timetable.zone))

    def when(self, now: float) -> str:
        """Such as `cron 30 8 * * *, zone Asia/Tokyo, next: …`."""
        cron, zone = self.timetable.cron, self.timetable.zone
        if not cron:
            return f"once, at {spelt(self.local(self.timetable.at or 0))}, zone {zone}"
        return f"cron `{cron}`, zone {zone}, next: {'; '.join(map(spelt, self.timetable.upcoming(now, 3)))}"

    def row(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "next": self.local(self.due).isoformat(timespec="seconds"),
            "cron": self.timetable.cron,
            "zone": self.timetable.zone,
            "kind": "task" if self.is_task else "say",
            "conversation": self.chat,
            "text": self.text,
            "outside": self.exposed,
        }


def spelt(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") + f" {moment:%Z}"


def timetable_for(wish: ScheduleRequest, zone: str, now: float) -> Timetable:
    """`zone` serves if the wish names none."""
    local = zone_named(wish.zone or zone)
    if bool(wish.at) == bool(wish.cron):
        raise UserError("Give either `at`, for one time, or `cron`, for a recurring one.")
    if wish.cron:
        if len(wish.cron.split()) > 5:
            raise UserError(f"{wish.cron!r} has more than five fields. Give minute, hour, day, month and weekday.")
        return Timetable(cron=" ".join(wish.cron.split()), zone=local.key)
    text = str(wish.at).strip().upper()
    try:
        given = datetime.fromisoformat(text)
        moment = given.replace(tzinfo=given.tzinfo or local).astimezone(local)
    except (ValueError, OverflowError):
        raise UserError(f"{wish.at!r} is not an ISO 8601 date and time such as 2031-05-17T08:30.") from None
    if "T" not in text and " " not in text:
        raise UserError(f"{wish.at!r} has no time of day. Add one, as in {given:%Y-%m-%d}T09:00.")
    if moment.timestamp() <= now:
        present = spelt(datetime.fromtimestamp(int(now), local))
        raise UserError(f"{spelt(moment)} is in the past: it is now {present} in {local.key}. Give a later time.")
    return Timetable(at=moment.timestamp(), zone=local.key)


class ReminderService:
    def __init__(self, chats: Chats) -> None:
        self.chats = chats
        self.engine = chats.engine
        self.schedules = Schedules(chats.engine)
        self._started = time.time()

    def all(self, scope: Scope | None = None) -> list[Reminder]:
        """The soonest first. Without a `scope`, the owner is asking."""
        return [each for each in map(Reminder.of, self.schedules.all(PREFIX)) if _may_see(scope, each)]

    def find(self, id: str, scope: Scope | None = None) -> Reminder:
        slot = self.schedules.get(PREFIX + id.strip().lower())
        if not slot or not _may_see(scope, reminder := Reminder.of(slot)):
            listing = "`schedules` lists them" if scope else "See `agentd schedules`"
            raise UserError(f"Nothing pending has the id {id!r}. {listing}.")
        return reminder

    def draft(self, id: str, scope: Scope, wish: ScheduleRequest) -> Reminder:
        """A new one for the scope's chat, not yet saved."""
        if self.schedules.count() >= MAX_PENDING:
            raise UserError(f"{MAX_PENDING:,} schedules are pending, which is the limit. Cancel some first.")
        timetable = timetable_for(wish, self.chats.settings.timezone, self.engine.now())
        origin = scope.model_dump(include={"chat", "route", "private", "exposed"})
        return Reminder(id=id, timetable=timetable, **content_of(wish), **origin)

    def revised(self, old: Reminder, wish: ScheduleRequest, exposed: bool = False) -> Reminder:
        """A changed copy, not yet saved."""
        changes: dict[str, Any] = {}
        if wish.zone and not (wish.at or wish.cron):
            clock = None if old.timetable.cron else f"{old.local(old.due):%Y-%m-%dT%H:%M:%S}"
            wish = wish.model_copy(update={"at": clock, "cron": old.timetable.cron})
        if wish.at or wish.cron:
            changes["timetable"] = timetable_for(wish, old.timetable.zone, self.engine.now())
        if wish.say or wish.task:
            changes |= {**content_of(wish), "exposed": exposed}
        if not changes:
            raise UserError("Give what should change: `at`, `cron`, `zone`, `say` or `task`.")
        return old.model_copy(update=changes)

    def save(self, tx: Batch, reminder: Reminder) -> None:
        name, input = PREFIX + reminder.id, reminder.model_dump(exclude={"timetable", "due"})
        self.schedules.set(tx, name, reminder.timetable, REMINDER, input, group=name, conversation=reminder.chat)

    def cancel(self, tx: Batch, reminder: Reminder) -> None:
        """Also stops its task, if that is running."""
        self.schedules.remove(tx, PREFIX + reminder.id)
        tx.cancel(PREFIX + reminder.id)

    def run(self, ctx: Context) -> str:
        """The handler of `REMINDER`."""
        due = ctx.input["due"]
        reminder = Reminder(**ctx.input["input"], timetable=Timetable(at=due, zone=self.chats.settings.timezone))
        is_late, is_busy, is_private = ctx.step("look", self._look, ctx, reminder)
        text, outside, moment = reminder.text, reminder.exposed, spelt(reminder.local(due))
        if reminder.is_task:
            if is_busy:
                return "skipped, because the run before it has not ended"
            origin = reminder.model_dump(include={"chat", "route", "exposed"})
            scope = Scope(**origin, conversation=reminder.chat, role="scheduled", private=is_private)
            task = f"<notes>Scheduled task {reminder.id}, due {moment}.</notes>\n{text}"
            outcome = subagents.supervise(ctx, scope, task, subagents.BACKGROUND_SECONDS, work_of(reminder.chat))
            if outcome.final:
                return "silent"
            text, outside = _told(reminder, outcome), outside or outcome.exposed
        if is_late:
            text += f"\n\n(This is late. It was due {moment}.)"
        ctx.step("send", lambda: self.chats.notify(ctx.tx, reminder.chat, text, reminder.route, outside=outside))
        return "sent"

    def _look(self, ctx: Context, reminder: Reminder) -> tuple[bool, bool, bool]:
        due = ctx.input["due"]
        is_late = due < self._started or ctx.clock() - due > LATE_AFTER
        is_busy = any(run.created < ctx.run.created for run in self.engine.members(PREFIX + reminder.id))
        return is_late, is_busy, reminder.private and self.chats.get(reminder.chat).private


def _may_see(scope: Scope | None, reminder: Reminder) -> bool:
    return not scope or scope.private or scope.chat == reminder.chat


def content_of(wish: ScheduleRequest) -> dict[str, Any]:
    text = wish.say or wish.task or ""
    if (wish.say and wish.task) or not text.strip():
        raise UserError("Give either `say`, the text to send, or `task`, the work to do.")
    if len(text) > MAX_TEXT_LENGTH:
        raise UserError(f"The text is longer than {MAX_TEXT_LENGTH:,} characters. Put it in a file, and name that.")
    return {"text": text, "is_task": bool(wish.task)}


def _told(reminder: Reminder, outcome: Outcome) -> str:
    if outcome.text.strip() and not outcome.halted:
        return outcome.text.strip()
    gist = reminder.text if len(reminder.text) <= 80 else f"{reminder.text[:79]}…"
    return f"The scheduled task {reminder.id} ({gist}) gave no result. {outcome.text}".strip()
