"""Timetables, and the reminders and tasks that run on them."""

from agentd.durable.schedules import SLOT, abandon, fire
from agentd.loop.core import App
from agentd.reminders.service import REMINDER
from agentd.reminders.tools import reminders_of


def install(app: App) -> None:
    app.handle(SLOT, fire)
    app.engine.on_abort[SLOT.name] = abandon
    app.handle(REMINDER, app.part(reminders_of).run)
