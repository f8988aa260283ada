"""schedule, schedules, and the tools that only a scheduled task has."""

from functools import partial
from itertools import pairwise
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope, in_chat
from agentd.loop.store.chats import Chats
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.reminders.models import Reminder, ScheduleRequest, format_time
from agentd.reminders.service import HOW_TO_SKIP, ReminderService
from agentd.safety.access import Permission
from agentd.safety.quoting import span

MAX_LISTED = 50
MIN_UNASKED_INTERVAL = 3600  # between the slots of a plain reminder that an untrusted call sets
NO_REPORT = "There is none. If the task is to tell what is new, report what is there now: later runs compare with that."


class Schedule(Arguments):
    """Set a reminder or task: `at`, `cron` or `every`, with `say` or `task`. In the owner's zone."""

    at: str | None = Field(None, description="ISO 8601. With cron: not before")
    cron: str | None = None
    every: str | None = Field(None, description="Such as 90m")
    until: str | None = None
    say: str | None = Field(None, description="Sent as is")
    task: str | None = Field(None, description="For a sub-agent; must stand alone")
    zone: str | None = None
    reads: list[str] | None = Field(None, description="URLs not in its text")
    hosts: list[str] | None = Field(None, description="Only if it sends to them")
    recipients: list[str] | None = Field(None, description="Whom it mails")
    id: str | None = Field(None, description="To change: id or words")


class Schedules(Arguments):
    """List reminders and tasks, or act on one by id or words."""

    cancel: str | None = None
    pause: str | None = None
    resume: str | None = None
    containing: str = ""

    @property
    def actions(self) -> dict[str, str]:
        """Each action that is given, with the schedule that it names."""
        return {action: which for action, which in self.model_dump(exclude={"containing"}).items() if which}


class EndSilently(Arguments):
    """End this scheduled task and send the owner nothing."""


class EndSchedule(Arguments):
    """Stop this task from running again, once what it waited for has happened. This run goes on."""


class LastReport(Arguments):
    """What this task has told the owner."""


def tools(reminders: ReminderService, chats: Chats) -> list[Tool[Any]]:
    return [
        Tool(
            "schedule",
            Schedule,
            partial(schedule, reminders),
            "keyed",
            partial(_to_set, reminders),
            in_chat,
            trusted=True,
            target=lambda arguments: "change" if arguments.id else "new",
            # Even a plain reminder: only a trusted one is safe from being cancelled unasked.
            wants_trust=lambda scope, arguments: True,
        ),
        Tool(
            "schedules",
            Schedules,
            partial(schedules, reminders),
            "keyed",
            partial(_to_act, reminders),
            in_chat,
            trusted=True,
            target=lambda arguments: " ".join(arguments.actions) or "list",
        ),
        Tool(
            "last_report",
            LastReport,
            partial(last_report, reminders),
            "read",
            offered=lambda scope: scope.role == "scheduled",
        ),
        Tool(
            "end_schedule",
            EndSchedule,
            partial(end_schedule, reminders, chats),
            "keyed",
            offered=lambda scope: scope.role == "scheduled",
            trusted=True,
        ),
        Tool(
            "end_silently",
            EndSilently,
            end_silently,
            "read",
            offered=lambda scope: scope.role == "scheduled",
            trusted=True,
        ),
    ]


def schedule(reminders: ReminderService, context: ToolContext, arguments: Schedule) -> str:
    old, new = _planned(reminders, context.scope, arguments, context.id)
    if context.scope.exposed:
        # Only what the question showed. A grant that the asker already had does not pass to the task.
        shown = {(permission.kind, permission.subject) for permission in context.approved}
        reads = tuple(url for url in new.reads if ("read", url) in shown)
        hosts = tuple(host for host in new.hosts if ("host", host) in shown)
        new = new.model_copy(update={"reads": reads, "hosts": hosts})
    # Mail is asked about even for a trusted call, so only the owner's yes names a recipient.
    approved = {permission.subject for permission in context.approved if permission.kind == "recipient"}
    new = new.model_copy(update={"recipients": tuple(each for each in new.recipients if each in approved)})
    reminders.save(context.ctx.tx, new)
    now = context.ctx.clock()
    if not old:
        hint = " If its text says when to stop, it ends itself." if new.is_task and not new.timetable.at else ""
        return f"Scheduled {new.id}: {new.when(now)}.{hint}"
    return f"Changed {new.id}: {new.when(now)}. {_side_effect(old, new)}".strip()


def _side_effect(old: Reminder, new: Reminder) -> str:
    """What the change does that the owner may not have meant."""
    if new.paused:
        return "It stays paused until it is resumed."
    if new.timetable.at and not old.timetable.at:
        return "It no longer recurs. To only skip until then, give `at` together with `cron` or `every`."
    if new.timetable != old.timetable and old.due < (new.timetable.start or 0):
        first = format_time(old.local(old.due))
        return f"Every time from {first} until the start is skipped. Set a single one for any that should stay."
    return ""


def schedules(reminders: ReminderService, context: ToolContext, arguments: Schedules) -> str | Output:
    if not arguments.actions:
        return listing(reminders, context.scope, arguments.containing)
    action, reminder = _chosen(reminders, context.scope, arguments)
    return f"{reminders.act(context.ctx.tx, action, reminder)} {reminder.id}."


def _chosen(reminders: ReminderService, scope: Scope, arguments: Schedules) -> tuple[str, Reminder]:
    (action, which), *others = arguments.actions.items()
    if others:
        raise UserError("Give only one of `cancel`, `pause` and `resume` in a call.")
    return action, reminders.named(which, scope)


def listing(reminders: ReminderService, scope: Scope, containing: str) -> Output:
    found = [each for each in reminders.all(scope) if containing.lower() in each.text.lower()]
    lines = list(map(_line, found[:MAX_LISTED]))
    if len(found) > MAX_LISTED:
        lines.append(f"And {len(found) - MAX_LISTED:,} later ones. Narrow the list with `containing`.")
    if any(not each.paused for each in found):
        lines.append(HOW_TO_SKIP)
    return Output("\n".join(lines) or "None is pending.", exposed=any(each.exposed for each in found[:MAX_LISTED]))


def last_report(reminders: ReminderService, context: ToolContext, arguments: LastReport) -> Output:
    reports = reminders.reports.get(context.scope.job.id if context.scope.job else "")
    parts = [f"Report of {report.due}:\n{report.text}" for report in reports.recent]
    if reports.is_cut:
        parts.append("Older reports are left out.")
    return Output("\n\n".join(parts) or NO_REPORT, outside=any(report.outside for report in reports.recent))


def end_schedule(reminders: ReminderService, chats: Chats, context: ToolContext, arguments: EndSchedule) -> str:
    """It only loses reach, so nobody is asked. A page may have talked it into this, so the owner always hears."""
    scope, tx = context.scope, context.ctx.tx
    if not (reminder := reminders.get(scope.job.id if scope.job else "")):
        return "No further run was due anyway."
    reminders.end(tx, reminder)
    notice = f"The task {span(reminder.gist)} has ended its own schedule ({reminder.in_words(chats.settings.zone)})."
    chats.notify(tx, scope.chat, notice, scope.route, outside=reminder.exposed)
    return "It will not run again, and the owner has been told so. Now report what happened."


def end_silently(context: ToolContext, arguments: EndSilently) -> Output:
    return Output("Ended.", final="silent")


def _line(reminder: Reminder) -> str:
    cron, every = reminder.timetable.cron, reminder.every
    repeat = f"cron `{cron}`" if cron else f"every {every}" if every else "once"
    repeat += reminder.ending
    when = f"{format_time(reminder.local(reminder.due))} ({reminder.timetable.zone}), {repeat}"
    if reminder.paused:
        when = f"paused, {repeat}"
    return f"{reminder.id}: {when}, in {reminder.chat}, {reminder.kind}: {clip(reminder.text, 500)}"


def _planned(
    reminders: ReminderService, scope: Scope, arguments: Schedule, id: str
) -> tuple[Reminder | None, Reminder]:
    request = ScheduleRequest(**arguments.model_dump(exclude={"id"}))
    if not arguments.id:
        return None, reminders.draft(id, scope, request)
    old = reminders.named(arguments.id, scope)
    return old, reminders.revised(old, request, scope.exposed)


def _needs_approval(reminder: Reminder) -> bool:
    """An untrusted call may freely change only the plain reminders that an untrusted call wrote."""
    return reminder.is_task or not reminder.exposed


def _is_frequent(reminder: Reminder, now: float) -> bool:
    slots = [slot.timestamp() for slot in reminder.timetable.upcoming(now, 50)]
    return any(round(later - earlier) < MIN_UNASKED_INTERVAL for earlier, later in pairwise(slots))


def _to_set(reminders: ReminderService, scope: Scope, arguments: Schedule) -> list[Permission]:
    old, new = _planned(reminders, scope, arguments, "")
    if not (new.is_task or (old and _needs_approval(old)) or _is_frequent(new, reminders.engine.now())):
        return []
    zone, verb = reminders.settings.zone, "do" if new.is_task else "say"
    when = new.in_words(zone)
    if not old:
        shown = [_showing(new, f"{verb} this {when}")]
    elif old.text == new.text:
        shown = [_showing(new, f"{verb} this {when} (until now: {old.in_words(zone)})")]
    else:
        dropping = f"drop the first text below (due {old.in_words(zone)})"
        shown = [_showing(old, dropping), _showing(new, f"and {verb} the second {when}")]
    # The grants are made when it is saved, since a new one has no id yet and a change ends the old ones.
    # A plain reminder has no reach and is no job, so the question names the work that sets it.
    job = new.job.model_copy(update={"id": ""}) if new.is_task else None
    return [permission.model_copy(update={"job": job, "once": True}) for permission in (*shown, *new.reach)]


def _to_act(reminders: ReminderService, scope: Scope, arguments: Schedules) -> list[Permission]:
    if not arguments.actions:
        return []
    action, old = _chosen(reminders, scope, arguments)
    # Resuming undoes the owner's pause, whoever wrote the text.
    if action != "resume" and not _needs_approval(old):
        return []
    return [_showing(old, f"{action} this, which is due {old.in_words(reminders.settings.zone)}")]


def _showing(reminder: Reminder, action: str) -> Permission:
    return Permission(kind="schedule", subject=action, detail=reminder.text, once=True)
