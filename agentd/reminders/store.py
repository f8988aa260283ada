"""Paused reminders, and the last report of each task."""

from agentd.durable import Batch, Engine
from agentd.reminders.models import Reminder, Report

REPORT_STEP = "report"
REPORT_TTL = 90 * 86400


class ReportStore:
    """A report is a step of the task's last run, so it is erased and expires with that run."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get(self, id: str) -> Report:
        run = self.engine.query("GET", f"task-run:{id}")
        steps = self.engine.steps(run) if run else []
        return next((Report.model_validate(step.value) for step in steps if step.name == REPORT_STEP), Report())

    def point_to(self, tx: Batch, id: str, run: str) -> None:
        tx.redis("SET", f"task-run:{id}", run, "EX", REPORT_TTL)

    def remove(self, tx: Batch, id: str) -> None:
        tx.redis("DEL", f"task-run:{id}")


class PausedStore:
    """They have left the engine's schedules, and wait here whole."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> list[Reminder]:
        return sorted(
            map(Reminder.model_validate_json, self.engine.query("HVALS", "paused")), key=lambda each: each.due
        )

    def get(self, id: str) -> Reminder | None:
        stored = self.engine.query("HGET", "paused", id)
        return Reminder.model_validate_json(stored) if stored else None

    def put(self, tx: Batch, reminder: Reminder) -> None:
        tx.redis("HSET", "paused", reminder.id, tx.encode(reminder))

    def remove(self, tx: Batch, id: str) -> None:
        tx.redis("HDEL", "paused", id)
