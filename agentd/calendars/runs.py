"""The calls that functions make with `ctx.calendar`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from agentd.calendars.service import CalendarService
from agentd.durable import Context, Kind
from agentd.errors import UserError
from agentd.loop.store.chats import Chats

MAX_EVENTS = 500


@dataclass(frozen=True)
class CalendarRead:
    chat: str  # where the function reports
    start: str
    end: str
    query: str = ""


CALENDAR_READ = Kind("calendar-read", CalendarRead, dict[str, Any], quiet=True)


def read_for_function(calendars: CalendarService, chats: Chats, ctx: Context, input: CalendarRead) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        if not all(map(chats.is_private, [input.chat, *_callers(ctx)])):
            raise UserError("A function that reports to a group, or is run from one, cannot read calendars.")
        if not calendars.accounts.store.all():
            raise UserError("There is no calendar. The owner can run `agentd calendar add`.")
        listing, documents = calendars.read(*calendars.window(input.start, input.end), input.query)
        if len(listing.occurrences) > MAX_EVENTS:
            listing.problems.append(f"Only the first {MAX_EVENTS} events are given. Ask for a shorter time.")
        events = [asdict(event) for event in listing.occurrences[:MAX_EVENTS]]
        for event in events:
            event["calendar"] = documents[event.pop("document")].calendar.name
            event["start"], event["end"] = event["start"].isoformat(), event["end"].isoformat()
        return {"events": events, "problems": listing.problems}

    return dict(ctx.step("read", read))


def _callers(ctx: Context) -> Iterator[str]:
    """The conversations that wait for the function's result."""
    parent = ctx.run.parent
    while parent and (run := ctx.engine.get(parent)):
        if run.conversation:
            yield run.conversation
        parent = run.parent
