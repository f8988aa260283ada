"""Timetables, and the reminders and tasks that run on them."""

from agentd.durable import Handler, untyped
from agentd.durable.schedules import SLOT_HANDLER
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.reminders.service import REMINDER
from agentd.reminders.tools import reminders_of, tools


def feature(core: Core) -> Feature:
    runs = [SLOT_HANDLER, Handler(REMINDER, untyped(core.part(reminders_of).run))]
    return Feature(tools=tools(core), runs=runs)
