"""The tools and the run of reminders and scheduled tasks."""

from functools import partial

from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Command, Feature
from agentd.reminders.commands import HELP, schedules_command
from agentd.reminders.models import REMINDER
from agentd.reminders.runs import ReminderRuns
from agentd.reminders.service import ReminderService
from agentd.reminders.tools import listing, tools
from agentd.reminders.views import views


def feature(core: Core, reminders: ReminderService) -> Feature:
    return Feature(
        tools=tools(reminders, core.chats),
        commands=[Command("schedules", HELP, partial(schedules_command, reminders, core.chats))],
        views=views(),
        lookups={"schedules": partial(listing, reminders)},
        runs=[Handler(REMINDER, ReminderRuns(core.chats, reminders).remind)],
    )
