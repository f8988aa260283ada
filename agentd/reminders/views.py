"""Reminders and scheduled tasks in the list of runs."""

from agentd.durable import Run
from agentd.loop.views import Action, RunView, refused
from agentd.reminders.models import REMINDER, ReminderInput


def views() -> list[RunView]:
    return [
        RunView(REMINDER, "Reminder or task", about=_text, retry=_retry),
        RunView(REMINDER, "Reminder", about=_text, retry=_retry, matches=lambda run: not _reminder(run).is_task),
        RunView(REMINDER, "Task", about=_text, retry=_retry, matches=lambda run: _reminder(run).is_task),
    ]


def _reminder(run: Run) -> ReminderInput:
    return REMINDER.input_of(run).input


def _text(run: Run) -> str:
    return _reminder(run).text


def _retry(run: Run) -> Action | None:
    return refused("It was cancelled. Ask for it again in the chat.") if run.status == "cancelled" else None
