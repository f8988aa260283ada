"""Events and changes in words."""

from agentd.calendars.models import DAY, REMOVE, Occurrence, Span
from agentd.calendars.service import Plan

MAX_SHOWN_NOTES = 200
MAX_SHOWN_PEOPLE = 5


def when(span: Span | Occurrence) -> str:
    start, end = span.start, span.end
    if span.all_day:
        last = f" to {end - DAY:%Y-%m-%d}" if end - start > DAY else ""
        return f"{start:%a %Y-%m-%d} all day{last}"
    day = "" if end.date() == start.date() else f"{end:%a %m-%d} "
    return f"{start:%a %Y-%m-%d %H:%M} to {day}{end:%H:%M}"


def line(event: Occurrence, calendar: str) -> str:
    notes = " ".join(event.notes.split())
    more = len(event.people) - MAX_SHOWN_PEOPLE
    parts = [
        f"{when(event)}: {event.title}",
        event.location and f"at {event.location}",
        "repeats" if event.repeats else "",
        f"with {', '.join(event.people[:MAX_SHOWN_PEOPLE])}" if event.people else "",
        f"and {more} more" if more > 0 else "",
        calendar and f"in {calendar}",
        notes if len(notes) <= MAX_SHOWN_NOTES else f"{notes[:MAX_SHOWN_NOTES]}…",
    ]
    return " ".join(" | ".join(filter(None, parts)).split())


def summary(plan: Plan) -> str:
    """Completes a verb such as "Move"."""
    old, span = plan.occurrence, plan.span
    title = old.title if old else plan.change.title
    which = "" if not (old and old.repeats) else ", the whole series" if plan.change.series else ", this time only"
    times = " → ".join(when(each) for each in (old, span) if each)
    return "; ".join([f'"{title}" in {plan.document.calendar.name}{which}: {times}', *_edits(plan)])


def _edits(plan: Plan) -> list[str]:
    change = plan.change
    fields = {"new title": change.rename, "new place": change.location, "new notes": change.notes}
    fields |= {"invite": ", ".join(change.invite), "no longer invite": ", ".join(change.uninvite)}
    fields |= {name: "none" for name in ("new place", "new notes") if fields[name] == REMOVE}
    return [f"{name}: {text}" for name, text in fields.items() if text and plan.occurrence]


def in_full(plan: Plan) -> str:
    """All that the owner is asked to approve."""
    event = plan.occurrence or plan.change
    fields = {"People": ", ".join(plan.people), "Repeats": plan.change.repeat, "Place": event.location}
    lines = [f"{name}: {text}" for name, text in {**fields, "Notes": event.notes}.items() if text]
    return "\n".join([f"{plan.change.action.capitalize()} {summary(plan)}", *lines])
