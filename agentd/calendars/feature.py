"""The calendar tools, and the run behind `ctx.calendar`."""

from functools import partial

from agentd.calendars.accounts import Accounts
from agentd.calendars.runs import CALENDAR_READ, read_for_function
from agentd.calendars.service import CalendarService
from agentd.calendars.tools import UNDO_KIND, tools, undo
from agentd.durable import Handler
from agentd.loop.core import Core
from agentd.loop.feature import Feature


def feature(core: Core) -> Feature:
    accounts = Accounts(core.home, core.secrets)
    calendars = CalendarService(accounts, lambda: core.settings.zone)
    return Feature(
        tools=tools(core, calendars),
        runs=[Handler(CALENDAR_READ, partial(read_for_function, calendars, core.chats))],
        undoers={UNDO_KIND: partial(undo, calendars)},
        problems=lambda: [accounts.store.fault()],
    )
