"""Reminders and scheduled tasks: what the tools, the commands and the console can do with them."""

import re
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from agentd.durable import Batch, Engine
from agentd.durable.schedules import Schedules, Timetable, zone_named
from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.reminders.models import PREFIX, REMINDER, Reminder, ScheduleRequest, format_time
from agentd.reminders.store import PausedStore, ReportStore
from agentd.safety.addresses import Address
from agentd.safety.links import canonical
from agentd.safety.policy import Policy
from agentd.safety.recipients import mail_addresses
from agentd.storage.config import Settings, parse_duration

MAX_PENDING = 100_000
MAX_TEXT_LENGTH = 20_000
MIN_INTERVAL = 60
MAX_REACH = 50  # addresses and hosts of one task
ACTIONS = {"pause": "Paused", "resume": "Resumed", "cancel": "Cancelled"}
HOW_TO_SKIP = (
    "To skip a recurring one until some time, change it with that time as `at` together with its `cron` or `every`."
    " To pause it with no end, call `schedules` with `pause`."
)


def timetable_for(request: ScheduleRequest, zone: str, now: float) -> Timetable:
    """`zone` is used if the request names none."""
    local = zone_named(request.zone or zone)
    if (request.cron and request.every) or not (request.at or request.cron or request.every):
        raise UserError(
            "Give either `at`, for one time, or `cron` or `every`, for a recurring one, and add `at` to start it then."
        )
    # A cron expression has its own time of day, so a date will do for its start.
    at = _moment(request.at, local, now, needs_time=not request.cron) if request.at else None
    if request.every:
        return Timetable(every=_seconds(request.every), start=at, zone=local.key)
    if request.cron:
        if len(request.cron.split()) > 5:
            raise UserError(f"{request.cron!r} has more than five fields. Give minute, hour, day, month and weekday.")
        return Timetable(cron=" ".join(request.cron.split()), start=at, zone=local.key)
    return Timetable(at=at, zone=local.key)


def _moment(at: str, local: ZoneInfo, now: float, needs_time: bool) -> float:
    text = at.strip().upper()
    try:
        given = datetime.fromisoformat(text)
        moment = given.replace(tzinfo=given.tzinfo or local).astimezone(local)
    except (ValueError, OverflowError):
        raise UserError(f"{at!r} is not an ISO 8601 date and time such as 2031-05-17T08:30.") from None
    if needs_time and "T" not in text and " " not in text:
        raise UserError(f"{at!r} has no time of day. Add one, as in {given:%Y-%m-%d}T09:00.")
    if moment.timestamp() <= now:
        present = format_time(datetime.fromtimestamp(int(now), local))
        raise UserError(f"{format_time(moment)} is in the past: it is now {present} in {local.key}. Give a later time.")
    return moment.timestamp()


def end_of(until: str, zone: str, now: float) -> float:
    """A date includes its whole day."""
    moment = f"{until}T23:59" if re.fullmatch(r"\d{4}-\d\d-\d\d", until) else until
    return _moment(moment, zone_named(zone), now, needs_time=True)


def _ending(reminder: Reminder, until: str | None, now: float) -> Reminder:
    """With the end that is asked for, or else the one that it has."""
    text, timetable = (until or "").strip(), reminder.timetable
    if text.lower() == "never" or (timetable.at and not text):
        return reminder.model_copy(update={"until": None})
    if timetable.at:
        raise UserError("`until` ends a recurring one, so give `cron` or `every` too.")
    if text:
        reminder = reminder.model_copy(update={"until": end_of(text, timetable.zone, now)})
    if reminder.until and reminder.is_over(timetable.upcoming(now, 1)[0].timestamp()):
        raise UserError("It would end before its next time. Give a later `until`, or `never`.")
    return reminder


def _seconds(every: str) -> float:
    try:
        seconds = parse_duration(every)
    except ValueError as error:
        raise UserError(f"{error}.") from None
    if seconds < MIN_INTERVAL:
        raise UserError(f"{every!r} is less than a minute. Give a longer interval, with its unit, such as 30m.")
    return seconds


class ReminderService:
    def __init__(self, settings: Settings, engine: Engine, policy: Policy) -> None:
        self.settings = settings
        self.engine = engine
        self.policy = policy
        self.schedules = Schedules(engine)
        self.paused = PausedStore(engine)
        self.reports = ReportStore(engine)

    def all(self, scope: Scope | None = None) -> list[Reminder]:
        """The soonest first, then the paused ones. Without a `scope`, the owner is asking."""
        found = [*map(Reminder.of, self.schedules.all(PREFIX)), *self.paused.all()]
        return [each for each in found if _may_see(scope, each)]

    def get(self, id: str) -> Reminder | None:
        slot = self.schedules.get(PREFIX + id)
        return Reminder.of(slot) if slot else self.paused.get(id)

    def find(self, id: str, scope: Scope | None = None) -> Reminder:
        reminder = self.get(id.strip().lower())
        if not reminder or not _may_see(scope, reminder):
            listing = "`schedules` lists them" if scope else "See `agentd schedules`"
            raise UserError(f"Nothing pending has the id {id!r}. {listing}.")
        return reminder

    def named(self, id_or_words: str, scope: Scope) -> Reminder:
        """By its id, or by words that only its text holds: a call on the clean view has seen no ids."""
        words = id_or_words.strip().lower()
        is_id = not words or self.get(words)
        found = [] if is_id else [each for each in self.all(scope) if words in each.text.lower()]
        if len(found) > 1:
            raise UserError(f"{len(found):,} pending ones hold those words. Give an id: `schedules` lists them.")
        return found[0] if found else self.find(id_or_words, scope)

    def draft(self, id: str, scope: Scope, request: ScheduleRequest) -> Reminder:
        """A new one for the scope's chat, not yet saved."""
        if self.schedules.count() >= MAX_PENDING:
            raise UserError(f"{MAX_PENDING:,} schedules are pending, which is the limit. Cancel some first.")
        timetable = timetable_for(request, self.settings.timezone, self.engine.now())
        origin = scope.model_dump(include={"chat", "route", "private", "exposed"})
        new = Reminder(id=id, timetable=timetable, **content_of(request), **reach_of(request), **origin)
        return _checked(_ending(new, request.until, self.engine.now()))

    def revised(self, old: Reminder, request: ScheduleRequest, exposed: bool = False) -> Reminder:
        """A changed copy, not yet saved."""
        changes: dict[str, Any] = {}
        is_retimed = request.at or request.cron or request.every
        if request.zone and not is_retimed and old.every:
            raise UserError("An interval is the same in every zone. Give `cron` for a time of day.")
        if request.zone and not is_retimed:
            # Only the zone changes, so keep the local time of day.
            moment = old.starts_after(self.engine.now()) if old.timetable.cron else old.due
            at = f"{old.local(moment):%Y-%m-%dT%H:%M:%S}" if moment else None
            request = request.model_copy(update={"at": at, "cron": old.timetable.cron})
        if is_retimed or request.zone:
            changes["timetable"] = timetable_for(request, old.timetable.zone, self.engine.now())
        if request.say or request.task:
            changes |= {**content_of(request), "exposed": exposed, "reads": (), "hosts": (), "recipients": ()}
        changes |= reach_of(request)
        if not changes and not request.until:
            fields = "`at`, `cron`, `every`, `until`, `zone`, `say`, `task`, `reads` or `hosts`"
            raise UserError(f"Give a change: {fields}. {HOW_TO_SKIP}")
        new = old.model_copy(update=changes)
        return _checked(_ending(new, request.until, self.engine.now()) if is_retimed or request.until else new)

    def save(self, tx: Batch, reminder: Reminder) -> None:
        """Its earlier grants end, and it is granted its reach."""
        if old := self.get(reminder.id):
            self.policy.grants.end(tx, reminder.job.holder)
            if old.text != reminder.text:
                self.reports.remove(tx, reminder.id)
        self.policy.grant(tx, reminder.job, reminder.reach)
        if reminder.paused:
            self.paused.put(tx, reminder)
        else:
            self._schedule(tx, reminder)

    def act(self, tx: Batch, action: str, reminder: Reminder) -> str:
        """Do one of `ACTIONS`, and return the word for what was done."""
        {"pause": self.pause, "resume": self.resume, "cancel": self.cancel}[action](tx, reminder)
        return ACTIONS[action]

    def pause(self, tx: Batch, reminder: Reminder) -> None:
        """It keeps its grants, and a task that is running goes on."""
        self.schedules.remove(tx, PREFIX + reminder.id)
        self.paused.put(tx, reminder.model_copy(update={"paused": True}))

    def resume(self, tx: Batch, reminder: Reminder) -> None:
        """A recurring one goes on from its next slot. A single one whose time has passed is due at once."""
        if not reminder.paused and reminder.starts_after(self.engine.now()):  # only its start holds it back
            timetable = reminder.timetable.model_copy(update={"start": None})
            reminder = reminder.model_copy(update={"timetable": timetable})
        self.paused.remove(tx, reminder.id)
        self._schedule(tx, reminder)

    def _schedule(self, tx: Batch, reminder: Reminder) -> None:
        name, input = PREFIX + reminder.id, reminder.model_dump(exclude={"timetable", "due", "paused"})
        self.schedules.set(tx, name, reminder.timetable, REMINDER, input, group=name, conversation=reminder.chat)

    def end_if_over(self, tx: Batch, id: str) -> None:
        """Drop its next slot, if that lies after its end. A run that has begun goes on, with its grants."""
        if (reminder := self.get(id)) and reminder.is_over(reminder.due):
            self.schedules.remove(tx, PREFIX + id)

    def end(self, tx: Batch, reminder: Reminder) -> None:
        """No further run starts. The one that has begun goes on, and clears the grants and reports when it ends."""
        self.schedules.remove(tx, PREFIX + reminder.id)
        self.paused.remove(tx, reminder.id)

    def cancel(self, tx: Batch, reminder: Reminder) -> None:
        """Also stops its task, if that is running."""
        self.end(tx, reminder)
        self.reports.remove(tx, reminder.id)
        tx.cancel(PREFIX + reminder.id)
        self.policy.grants.end(tx, reminder.job.holder)


def _may_see(scope: Scope | None, reminder: Reminder) -> bool:
    return not scope or scope.private or scope.chat == reminder.chat


def _checked(reminder: Reminder) -> Reminder:
    if not reminder.is_task and (reminder.reads or reminder.hosts or reminder.recipients):
        raise UserError("Only a `task` has `reads` or `hosts`, or `recipients`. The text of `say` is sent as it is.")
    if len(reminder.reads) + len(reminder.hosts) > MAX_REACH:
        raise UserError(f"Give at most {MAX_REACH} `reads` and `hosts`.")
    return reminder


def reach_of(request: ScheduleRequest) -> dict[str, Any]:
    """The lists that it gives, spelled as grants are."""
    reach = {}
    if request.reads is not None:
        reach["reads"] = tuple(map(canonical, request.reads))
    if request.hosts is not None:
        reach["hosts"] = tuple(str(Address.parse(host)) for host in request.hosts)
    if request.recipients is not None:
        reach["recipients"] = mail_addresses(request.recipients)
    return reach


def content_of(request: ScheduleRequest) -> dict[str, Any]:
    text = request.say or request.task or ""
    if (request.say and request.task) or not text.strip():
        raise UserError("Give either `say`, the text to send, or `task`, the work to do.")
    if len(text) > MAX_TEXT_LENGTH:
        raise UserError(f"The text is longer than {MAX_TEXT_LENGTH:,} characters. Put it in a file, and name that.")
    return {"text": text, "is_task": bool(request.task)}
