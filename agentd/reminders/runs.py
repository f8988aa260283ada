"""What happens when a reminder or a scheduled task is due."""

import time
from datetime import datetime

from agentd.durable import Context
from agentd.durable.schedules import Scheduled, Timetable
from agentd.llm.entries import UserEntry
from agentd.loop import subagents
from agentd.loop.models import Button, work_of
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.store.chats import Chats
from agentd.reminders.models import MAX_REPORT_LENGTH, PREFIX, Reminder, ReminderInput, Report, Reports, format_time
from agentd.reminders.service import ReminderService
from agentd.strings import shorten

LATE_AFTER_SECONDS = 30


class ReminderRuns:
    def __init__(self, chats: Chats, reminders: ReminderService) -> None:
        self.chats = chats
        self.reminders = reminders
        self._started = time.time()

    def remind(self, ctx: Context, scheduled: Scheduled[ReminderInput]) -> str:
        reminder = scheduled.input
        if reminder.until:
            ctx.step("end", lambda: self.reminders.end_if_over(ctx.tx, reminder.id))
        if reminder.is_over(scheduled.due):  # it was resumed after its last time
            ctx.step("clear", self._clear, ctx, reminder)
            return "skipped, because its end has passed"
        if not reminder.chat:  # it was imported, and follows the owner
            reminder = reminder.model_copy(update={"chat": ctx.step("chat", self.chats.default)})
        is_late, is_busy, is_private = ctx.step("look", self._look, ctx, reminder, scheduled.due)
        text, outside = reminder.text, reminder.exposed
        due = format_time(datetime.fromtimestamp(scheduled.due, self.chats.settings.zone))
        buttons: list[Button] = []
        if reminder.is_task:
            if is_busy:
                return "skipped, because the run before it has not ended"
            origin = reminder.model_dump(include={"chat", "route", "exposed"}) | {"job": reminder.job}
            scope = Scope(**origin, conversation=reminder.chat, role="scheduled", private=is_private, attended=False)
            recap = ctx.step("recap", lambda: _recap(reminder, self.reminders.reports.get(reminder.id)))
            task = f"<notes>Scheduled task {reminder.id}, due {due}.{recap}</notes>\n{text}"
            outcome = subagents.supervise(ctx, scope, task, subagents.BACKGROUND_SECONDS, work_of(reminder.chat))
            if ctx.step("end grants", self._end_grants, ctx, reminder):
                buttons = [
                    Button(label="Run it again", command=f"/schedules resume {reminder.id}"),
                    Button(label="Drop it", command=f"/schedules cancel {reminder.id}"),
                ]
            was_failing = ctx.step("record", self._record, ctx, reminder, outcome, due)
            if (outcome.final or (was_failing and _has_failed(outcome))) and not buttons:
                return "silent"
            text, outside = _result_text(reminder, outcome), outside or outcome.exposed
            if buttons:
                text += "\n\nIt lacked a permission. Answer that question, then run it again."
            elif _has_failed(outcome) and self.reminders.get(reminder.id):
                text += "\n\nIt stays scheduled. I will not report further failures until it has worked again."
        if is_late:
            text += f"\n\n(This is late. It was due {due}.)"
        ctx.step(
            "send",
            lambda: self.chats.notify(ctx.tx, reminder.chat, text, reminder.route, outside=outside, buttons=buttons),
        )
        return "sent"

    def _clear(self, ctx: Context, reminder: ReminderInput) -> None:
        self.reminders.reports.remove(ctx.tx, reminder.id)
        self.reminders.policy.grants.end(ctx.tx, reminder.job.holder)

    def _end_grants(self, ctx: Context, reminder: ReminderInput) -> bool:
        """After the last run. If that lacked a permission, the task is kept as a paused one, and True is returned."""
        policy = self.reminders.policy
        if self.reminders.get(reminder.id):
            return False
        if any(request.job and request.job.holder == reminder.job.holder for request in policy.approvals.pending()):
            timetable = Timetable(at=(now := ctx.clock()), zone=self.chats.settings.timezone)
            self.reminders.pause(ctx.tx, Reminder(**dict(reminder, until=None), timetable=timetable, due=now))
            return True
        policy.grants.end(ctx.tx, reminder.job.holder)
        return False

    def _record(self, ctx: Context, reminder: ReminderInput, outcome: Outcome, due: str) -> bool:
        """Keep the outcome for later runs. Returns whether the run before this one failed."""
        store = self.reminders.reports
        old = store.get(reminder.id)
        if not self.reminders.get(reminder.id):
            store.remove(ctx.tx, reminder.id)
        elif outcome.final or _has_failed(outcome):
            store.put(ctx.tx, reminder.id, old.model_copy(update={"failing": _has_failed(outcome)}))
        else:
            text, outside = clip(outcome.text.strip(), MAX_REPORT_LENGTH), reminder.exposed or outcome.exposed
            store.put(ctx.tx, reminder.id, old.adding(Report(text=text, due=due, outside=outside)))
        return old.failing

    def _look(self, ctx: Context, reminder: ReminderInput, due: float) -> tuple[bool, bool, bool]:
        """Whether it is late, whether its previous run is still going, and whether its chat is still private."""
        is_late = due < self._started or ctx.clock() - due > LATE_AFTER_SECONDS
        is_busy = any(run.created < ctx.run.created for run in ctx.engine.members(PREFIX + reminder.id))
        return is_late, is_busy, reminder.private and self.chats.get(reminder.chat).private


def _recap(reminder: ReminderInput, reports: Reports) -> str:
    """A trusted task reads an untrusted report only if it needs to, since it has fewer rights from then on."""
    if not reports.recent:
        return ""
    last, *earlier = reports.recent
    hint = " To tell what is new, `last_report` gives your earlier reports."
    if last.outside and not reminder.exposed:
        return hint
    shown = UserEntry(text=last.text, origin="outside" if last.outside else "system").shown
    return f"{hint if earlier else ''} Your previous report:\n{shown}"


def _has_failed(outcome: Outcome) -> bool:
    return not outcome.final and (outcome.halted or not outcome.text.strip())


def _result_text(reminder: ReminderInput, outcome: Outcome) -> str:
    if outcome.text.strip() and not outcome.halted:
        return outcome.text.strip()
    gist = shorten(reminder.text, 80)
    return f"The scheduled task {reminder.id} ({gist}) gave no result. {outcome.text}".strip()
