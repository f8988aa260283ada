"""calendar_list and calendar_change."""

from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from pydantic import Field

from agentd.calendars import wording
from agentd.calendars.models import Change, Written
from agentd.calendars.service import EVENING, MORNING, CalendarService, Plan, free_time, skips_nights
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Undoable
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.safety.recipients import mail_addresses, recipient_permission

MAX_LISTED = 200
MAX_PROBLEMS = 10
UNDO_KIND = "calendar"
DONE = {"create": "Created", "move": "Moved", "edit": "Edited", "cancel": "Cancelled"}


class CalendarList(Arguments):
    """List events from `start` up to `end`, in local ISO 8601."""

    start: str
    end: str
    query: str = ""
    free: int = Field(0, description="List gaps of this many minutes instead")


class CalendarChange(Arguments):
    """Create an event, or change the one with these words in its title. A date as `start` is all day."""

    action: Literal["create", "move", "edit", "cancel"]
    title: str
    on: str = Field("", description="Its present date or start")
    start: str = ""
    end: str = ""
    series: bool = False
    repeat: str = Field("", description="RRULE")
    location: str = ""
    notes: str = ""
    rename: str = ""
    invite: tuple[str, ...] = ()
    uninvite: tuple[str, ...] = ()
    calendar: str = ""


def tools(core: Core, calendars: CalendarService) -> list[Tool[Any]]:
    def can_read(scope: Scope) -> bool:
        return scope.private and bool(calendars.accounts.store.all())

    def can_change(scope: Scope) -> bool:
        return scope.private and any(not account.read_only for account in calendars.accounts.store.all())

    def permissions(scope: Scope, arguments: CalendarChange) -> list[Permission]:
        return _permissions(calendars.plan(_change(arguments), core.engine.now()))

    return [
        Tool("calendar_list", CalendarList, partial(calendar_list, calendars), "read", offered=can_read),
        Tool(
            "calendar_change",
            CalendarChange,
            partial(calendar_change, core, calendars),
            "effect",
            permissions,
            can_change,
            target=lambda arguments: arguments.action,
        ),
    ]


def calendar_list(calendars: CalendarService, context: ToolContext, arguments: CalendarList) -> Output:
    start, end = calendars.window(arguments.start, arguments.end)
    listing, documents = calendars.read(start, end, "" if arguments.free > 0 else arguments.query)
    if arguments.free > 0:
        lines = [f"{wording.when(gap)}: free" for gap in free_time(listing.occurrences, start, end, arguments.free)]
    else:
        has_several = len({document.calendar for document in documents}) > 1
        names = [document.calendar.name if has_several else "" for document in documents]
        lines = [wording.line(event, names[event.document]) for event in listing.occurrences]
    if not lines:
        lines = ["Nothing was found in what could be read." if listing.problems else "Nothing was found."]
    lines = _limited(lines, MAX_LISTED, "Ask for a shorter time.") + _limited(listing.problems, MAX_PROBLEMS, "")
    if arguments.free > 0 and skips_nights(start, end, arguments.free):
        lines.append(f"Only {MORNING:%H:%M} to {EVENING:%H:%M} is listed. For a night, ask for its hours alone.")
    return Output("\n".join(lines), outside=True)


def calendar_change(core: Core, calendars: CalendarService, context: ToolContext, arguments: CalendarChange) -> str:
    plan = calendars.plan(_change(arguments), core.engine.now())
    # An answer can take days, and covers only the event as it was shown.
    if any(need not in context.approved for need in core.policy.unmet(context.scope, _permissions(plan))):
        raise UserError("The event was changed elsewhere in the meantime, so it was left alone. List it again.")
    written = calendars.apply(plan, f"{core.home.root} {context.id}")
    done = f"{DONE[arguments.action]} {wording.summary(plan)}"
    if plan.people:  # undoing it would write to them again, unasked
        return f"{done}."
    core.features.record_undoable(context.ctx, context.scope, Undoable(UNDO_KIND, done, asdict(written)))
    return f"{done}. The owner can take it back with /undo."


def undo(calendars: CalendarService, action: Undoable) -> Undoable:
    try:
        opposite = calendars.undo(Written(**action.data))
    except ConnectionError as error:
        raise UserError(str(error)) from None
    return Undoable(UNDO_KIND, f"undid: {action.label}", asdict(opposite))


def _change(arguments: CalendarChange) -> Change:
    invite, uninvite = mail_addresses(arguments.invite), tuple(map(str.lower, mail_addresses(arguments.uninvite)))
    return Change(**arguments.model_dump(exclude={"invite", "uninvite"}), invite=invite, uninvite=uninvite)


def _permissions(plan: Plan) -> list[Permission]:
    detail = wording.in_full(plan)
    change = Permission(kind="calendar", subject=plan.document.calendar.name, detail=detail, once=True)
    return [change, *(recipient_permission(address.lower(), detail) for address in plan.people)]


def _limited(lines: list[str], limit: int, advice: str) -> list[str]:
    return lines if len(lines) <= limit else [*lines[:limit], f"And {len(lines) - limit:,} more. {advice}".strip()]
