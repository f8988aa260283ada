"""Paused reminders, and the reports of each task."""

from agentd.durable import Batch, Engine
from agentd.reminders.models import Reminder, Reports


class ReportStore:
    """Apart from the task's runs, which may be off the record before the next one is due."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def get(self, id: str) -> Reports:
        return Reports.model_validate_json(self.engine.query("GET", f"task-reports:{id}") or "{}")

    def put(self, tx: Batch, id: str, reports: Reports) -> None:
        tx.redis("SET", f"task-reports:{id}", tx.encode(reports))

    def remove(self, tx: Batch, id: str) -> None:
        tx.redis("DEL", f"task-reports:{id}")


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
