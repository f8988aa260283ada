"""The tools and the run of reminders and scheduled tasks."""

from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.reminders.models import REMINDER
from agentd.reminders.runs import ReminderRuns
from agentd.reminders.service import ReminderService
from agentd.reminders.tools import tools


def feature(core: Core, reminders: ReminderService) -> Feature:
    return Feature(tools=tools(reminders), runs=[Handler(REMINDER, ReminderRuns(core.chats, reminders).remind)])
