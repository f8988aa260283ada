"""What happens when a reminder or a scheduled task is due."""

import time
from datetime import datetime

from agentd.durable import Context
from agentd.durable.schedules import Scheduled
from agentd.loop import subagents
from agentd.loop.models import work_of
from agentd.loop.scope import Outcome, Scope
from agentd.loop.store.chats import Chats
from agentd.reminders.models import PREFIX, ReminderInput, format_time
from agentd.reminders.service import ReminderService

LATE_AFTER_SECONDS = 30


class ReminderRuns:
    def __init__(self, chats: Chats, reminders: ReminderService) -> None:
        self.chats = chats
        self.reminders = reminders
        self._started = time.time()

    def remind(self, ctx: Context, scheduled: Scheduled[ReminderInput]) -> str:
        reminder = scheduled.input
        if not reminder.chat:  # it was imported, and follows the owner
            reminder = reminder.model_copy(update={"chat": ctx.step("chat", self.chats.default)})
        is_late, is_busy, is_private = ctx.step("look", self._look, ctx, reminder, scheduled.due)
        text, outside = reminder.text, reminder.exposed
        due = format_time(datetime.fromtimestamp(scheduled.due, self.chats.settings.zone))
        if reminder.is_task:
            if is_busy:
                return "skipped, because the run before it has not ended"
            origin = reminder.model_dump(include={"chat", "route", "exposed"}) | {"job": reminder.job}
            scope = Scope(**origin, conversation=reminder.chat, role="scheduled", private=is_private, attended=False)
            task = f"<notes>Scheduled task {reminder.id}, due {due}.</notes>\n{text}"
            outcome = subagents.supervise(ctx, scope, task, subagents.BACKGROUND_SECONDS, work_of(reminder.chat))
            ctx.step("end grants", self._end_grants, ctx, reminder)
            if outcome.final:
                return "silent"
            text, outside = _result_text(reminder, outcome), outside or outcome.exposed
        if is_late:
            text += f"\n\n(This is late. It was due {due}.)"
        ctx.step("send", lambda: self.chats.notify(ctx.tx, reminder.chat, text, reminder.route, outside=outside))
        return "sent"

    def _end_grants(self, ctx: Context, reminder: ReminderInput) -> None:
        """After the last run."""
        if not self.reminders.get(reminder.id):
            self.reminders.policy.grants.end(ctx.tx, reminder.job.holder)

    def _look(self, ctx: Context, reminder: ReminderInput, due: float) -> tuple[bool, bool, bool]:
        """Whether it is late, whether its previous run is still going, and whether its chat is still private."""
        is_late = due < self._started or ctx.clock() - due > LATE_AFTER_SECONDS
        is_busy = any(run.created < ctx.run.created for run in ctx.engine.members(PREFIX + reminder.id))
        return is_late, is_busy, reminder.private and self.chats.get(reminder.chat).private


def _result_text(reminder: ReminderInput, outcome: Outcome) -> str:
    if outcome.text.strip() and not outcome.halted:
        return outcome.text.strip()
    gist = reminder.text if len(reminder.text) <= 80 else f"{reminder.text[:79]}…"
    return f"The scheduled task {reminder.id} ({gist}) gave no result. {outcome.text}".strip()
