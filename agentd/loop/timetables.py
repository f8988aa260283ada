"""A timetable as a person would say it."""

import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from agentd.durable.schedules import Timetable


def interval(seconds: float) -> str:
    """Such as `90 minutes`, in the largest unit that divides it."""
    units = ("day", 86400), ("hour", 3600), ("minute", 60)
    unit, size = next((each for each in units if seconds % each[1] == 0), ("second", 1))
    return unit if seconds == size else f"{seconds / size:.10g} {unit}s"


def in_words(timetable: Timetable, zone: ZoneInfo) -> str:
    """Such as `every day at 07:00`, for an owner who lives in `zone`."""
    if timetable.start and timetable.start > time.time():
        return f"{_times(timetable, zone)}, not before {date_in_words(timetable.start, zone)}"
    return _times(timetable, zone)


def date_in_words(at: float, zone: ZoneInfo) -> str:
    moment = datetime.fromtimestamp(at, zone)
    return f"{moment:%A} {moment.day} {moment:%B %Y at %H:%M}"


def _times(timetable: Timetable, zone: ZoneInfo) -> str:
    if timetable.every:
        return f"every {interval(timetable.every)}"
    if not timetable.cron:
        return f"on {date_in_words(timetable.at or 0, zone)}"
    from cronsim import CronSim

    from agentd.durable.triggers import NICKNAMES

    words = CronSim(NICKNAMES.get(timetable.cron.lower(), timetable.cron), datetime.now(zone)).explain()
    words = re.sub(r"^At (\d\d:\d\d) (.+)", r"\2 at \1", words)
    # The offset between two zones changes over the year, so a recurring time cannot be converted.
    elsewhere = "" if timetable.zone == zone.key else f" ({timetable.zone} time)"
    return words[0].lower() + words[1:] + elsewhere
