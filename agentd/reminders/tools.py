"""schedule, schedules, and the silent ending of a scheduled task."""

from functools import partial
from typing import Any

from pydantic import Field

from agentd.loop.outputs import clip
from agentd.loop.scope import Scope, in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.reminders.models import Reminder, ScheduleRequest, format_time
from agentd.reminders.service import ReminderService
from agentd.safety.access import Permission

MAX_LISTED = 50


class Schedule(Arguments):
    """Set a reminder or a task: `at` or `cron`, with `say` or `task`. Times are the owner's local ones."""

    at: str | None = Field(None, description="ISO 8601")
    cron: str | None = None
    say: str | None = Field(None, description="Sent as it is")
    task: str | None = Field(None, description="For a sub-agent, so it must stand alone")
    zone: str | None = None
    id: str | None = Field(None, description="To change one")


class Schedules(Arguments):
    """List reminders and tasks, or cancel one by id."""

    cancel: str | None = None
    containing: str = ""


class EndSilently(Arguments):
    """End this scheduled task and send the owner nothing."""


def tools(reminders: ReminderService) -> list[Tool[Any]]:
    return [
        Tool("schedule", Schedule, partial(schedule, reminders), "keyed", partial(_to_set, reminders), in_chat),
        Tool("schedules", Schedules, partial(schedules, reminders), "keyed", partial(_to_cancel, reminders), in_chat),
        Tool("end_silently", EndSilently, end_silently, "read", offered=lambda scope: scope.role == "scheduled"),
    ]


def schedule(reminders: ReminderService, context: ToolContext, arguments: Schedule) -> str:
    _, new = _planned(reminders, context.scope, arguments, context.id)
    reminders.save(context.ctx.tx, new)
    return f"{'Changed' if arguments.id else 'Scheduled'} {new.id}: {new.when(context.ctx.clock())}."


def schedules(reminders: ReminderService, context: ToolContext, arguments: Schedules) -> str | Output:
    if arguments.cancel:
        reminder = reminders.find(arguments.cancel, context.scope)
        reminders.cancel(context.ctx.tx, reminder)
        return f"Cancelled {reminder.id}."
    found = [each for each in reminders.all(context.scope) if arguments.containing.lower() in each.text.lower()]
    lines = list(map(_line, found[:MAX_LISTED]))
    if len(found) > MAX_LISTED:
        lines.append(f"And {len(found) - MAX_LISTED:,} later ones. Narrow the list with `containing`.")
    return Output("\n".join(lines) or "None is pending.", exposed=any(each.exposed for each in found[:MAX_LISTED]))


def end_silently(context: ToolContext, arguments: EndSilently) -> Output:
    return Output("Ended.", final="silent")


def _line(reminder: Reminder) -> str:
    repeat = f"cron `{reminder.timetable.cron}`" if reminder.timetable.cron else "once"
    when = f"{format_time(reminder.local(reminder.due))} ({reminder.timetable.zone}), {repeat}"
    return f"{reminder.id}: {when}, in {reminder.chat}, {reminder.kind}: {clip(reminder.text, 500)}"


def _planned(
    reminders: ReminderService, scope: Scope, arguments: Schedule, id: str
) -> tuple[Reminder | None, Reminder]:
    request = ScheduleRequest(**arguments.model_dump(exclude={"id"}))
    if not arguments.id:
        return None, reminders.draft(id, scope, request)
    old = reminders.find(arguments.id, scope)
    return old, reminders.revised(old, request, scope.exposed)


def _needs_approval(reminder: Reminder) -> bool:
    """After reading untrusted text, a model may freely change only plain reminders that were also written so."""
    return reminder.is_task or not reminder.exposed


def _to_set(reminders: ReminderService, scope: Scope, arguments: Schedule) -> list[Permission]:
    old, new = _planned(reminders, scope, arguments, "")
    if not (new.is_task or (old and _needs_approval(old))):
        return []
    lead = f"Change {_line(old)}\nto" if old else "Schedule"
    return [_permission(f"{lead} {new.when(reminders.engine.now())}, {new.kind}: {new.text}")]


def _to_cancel(reminders: ReminderService, scope: Scope, arguments: Schedules) -> list[Permission]:
    old = reminders.find(arguments.cancel, scope) if arguments.cancel else None
    return [_permission(f"Cancel {_line(old)}")] if old and _needs_approval(old) else []


def _permission(detail: str) -> Permission:
    return Permission(kind="standing", subject="schedules", detail=detail)
