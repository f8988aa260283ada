"""Paused reminders. They have left the engine's schedules, and wait here whole."""

from agentd.durable import Batch, Engine
from agentd.reminders.models import Reminder


class PausedStore:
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
