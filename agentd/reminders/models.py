"""Reminders and scheduled tasks, as they are requested, stored and shown."""

from datetime import datetime
from itertools import accumulate
from typing import Literal, Self, TypedDict
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from agentd.durable import Kind
from agentd.durable.schedules import Scheduled, Slot, Timetable, zone_named
from agentd.loop.timetables import date_in_words, in_words, interval
from agentd.safety.access import MAX_TITLE_LENGTH, Job, Permission
from agentd.safety.links import read_permission, urls_in
from agentd.safety.recipients import recipient_permission
from agentd.strings import short_line

PREFIX = "reminder:"  # before its id, in the name of its schedule and of the group of its runs
MAX_GIST_LENGTH = 80
MAX_REPORT_LENGTH, MAX_REPORTS_LENGTH = 8000, 16_000  # of one report, and of all that a task keeps


class ScheduleRequest(BaseModel, frozen=True):
    """What someone asks for. In a change, whatever is left out stays as it is."""

    at: str | None = None
    cron: str | None = None
    every: str | None = None
    until: str | None = None
    zone: str | None = None
    say: str | None = None
    task: str | None = None
    reads: list[str] | None = None
    hosts: list[str] | None = None
    recipients: list[str] | None = None


class ReminderRow(TypedDict):
    """A reminder as `agentd schedules` prints it."""

    id: str
    next: str
    cron: str | None
    every: str | None
    until: str | None
    zone: str
    kind: Literal["task", "say"]
    conversation: str
    text: str
    outside: bool
    paused: bool
    reads: list[str]
    hosts: list[str]
    recipients: list[str]


class ReminderInput(BaseModel, frozen=True):
    """What to do, and for which chat."""

    id: str
    text: str
    is_task: bool  # a sub-agent runs the text; otherwise it is sent as it is
    chat: str
    route: str | None
    private: bool
    exposed: bool  # the text was written by an untrusted call
    reads: tuple[str, ...] = ()  # addresses that a task may read, beside those in its text
    hosts: tuple[str, ...] = ()  # those that it may send anything to
    recipients: tuple[str, ...] = ()  # those that it may send mail to
    until: float | None = None  # a recurring one has no slot after this

    def is_over(self, moment: float) -> bool:
        return self.until is not None and moment > self.until

    @property
    def gist(self) -> str:
        return short_line(self.text, MAX_GIST_LENGTH)

    @property
    def job(self) -> Job:
        return Job(kind="schedule", id=self.id, title=self.text[:MAX_TITLE_LENGTH])

    @property
    def reach(self) -> list[Permission]:
        if not self.is_task:
            return []
        found = dict.fromkeys(urls_in(self.text))
        # An address that ends a sentence is found with and without the full stop, and the owner should see it once.
        in_text = [url for url in found if url == (bare := url.rstrip(".,;:!?")) or bare not in found]
        reading = map(read_permission, [*in_text, *self.reads])
        sending = (Permission(kind="host", subject=host, detail="") for host in self.hosts)
        mailing = (recipient_permission(address, self.text) for address in self.recipients)
        return list(dict.fromkeys([*reading, *sending, *mailing]))


class Report(BaseModel, frozen=True):
    """What one run of a task told the owner."""

    text: str
    due: str
    outside: bool


class Reports(BaseModel, frozen=True):
    """What a task has told the owner. One that tells only what is new needs more than its last report."""

    recent: tuple[Report, ...] = ()  # the newest first
    is_cut: bool = False  # older ones were dropped
    failing: bool = False  # the latest runs gave no result, and the owner knows

    def adding(self, report: Report) -> "Reports":
        recent = (report, *self.recent)
        lengths = accumulate(len(each.due) + len(each.text) for each in recent)
        kept = tuple(each for each, length in zip(recent, lengths, strict=True) if length <= MAX_REPORTS_LENGTH)
        return Reports(recent=kept, is_cut=self.is_cut or len(kept) < len(recent))


class Reminder(ReminderInput, frozen=True):
    timetable: Timetable
    due: float = 0  # when it next fires; filled in on reading
    paused: bool = False

    @classmethod
    def of(cls, slot: Slot) -> Self:
        return cls(**slot.input, timetable=slot.timetable, due=slot.due)

    @property
    def kind(self) -> Literal["task", "say"]:
        return "task" if self.is_task else "say"

    @property
    def every(self) -> str | None:
        return interval(self.timetable.every) if self.timetable.every else None

    def local(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, zone_named(self.timetable.zone))

    def starts_after(self, now: float) -> float | None:
        """Its start, if that is still to come."""
        return start if (start := self.timetable.start) and start > now else None

    @property
    def ending(self) -> str:
        return f", until {format_time(self.local(self.until))}" if self.until else ""

    def in_words(self, zone: ZoneInfo) -> str:
        """Its times, for an owner who lives in `zone`."""
        return in_words(self.timetable, zone) + (f", until {date_in_words(self.until, zone)}" if self.until else "")

    def when(self, now: float) -> str:
        """Such as `cron 30 8 * * *, zone Asia/Tokyo, next: …`."""
        cron, zone = self.timetable.cron, self.timetable.zone
        if self.every:
            start = self.starts_after(now)
            first = f", first at {format_time(self.local(start))}" if start else ""
            return f"every {self.every}{first}{self.ending}"
        if not cron:
            return f"once, at {format_time(self.local(self.timetable.at or 0))}, zone {zone}"
        slots = [slot for slot in self.timetable.upcoming(now, 3) if not self.is_over(slot.timestamp())]
        return f"cron `{cron}`{self.ending}, zone {zone}, next: {'; '.join(map(format_time, slots))}"

    def row(self) -> ReminderRow:
        return {
            "id": self.id,
            "next": self.local(self.due).isoformat(timespec="seconds"),
            "cron": self.timetable.cron,
            "every": self.every,
            "until": self.local(self.until).isoformat(timespec="seconds") if self.until else None,
            "zone": self.timetable.zone,
            "kind": self.kind,
            "conversation": self.chat,
            "text": self.text,
            "outside": self.exposed,
            "paused": self.paused,
            "reads": [each.subject for each in self.reach if each.kind == "read"],
            "hosts": list(self.hosts),
            "recipients": list(self.recipients),
        }


# In the gateway, beside the clock and the outbox, so that a busy worker cannot delay a reminder.
REMINDER = Kind("reminder", Scheduled[ReminderInput], str, queue="gateway")


def format_time(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00") + f" {moment:%Z}"
