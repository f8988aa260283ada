"""APScheduler triggers. Its own cron trigger counts weekdays from Monday and ANDs the day fields, so it is not used."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger
from cronsim import CronSim, CronSimError

from agentd.errors import UserError

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Cron(BaseTrigger):  # type: ignore[misc]
    """Debian's cron: when clocks change, a fixed time of day fires once, and `*` follows the real hours."""

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self.expression = NICKNAMES.get(expression.strip().lower(), expression)
        self.zone = zone
        try:
            CronSim(self.expression, datetime.now(zone))
        except CronSimError as error:
            example = "minute, hour, day, month and weekday, such as `30 8 * * 1-5`"
            raise UserError(
                f"{expression!r} is not a cron expression ({str(error).lower()}). Give {example}."
            ) from None

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        # Asked during a repeated hour, cronsim offers a fixed time from the hour's first pass.
        times = CronSim(self.expression, now.astimezone(self.zone))
        return next((time for time in times if time.timestamp() > now.timestamp()), None)


def interval(seconds: float, start: float) -> BaseTrigger:
    return IntervalTrigger(seconds=seconds, start_date=datetime.fromtimestamp(start, UTC), timezone=UTC)
