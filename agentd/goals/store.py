"""Where goals are kept.

Commands and runs change a goal at the same time, so nobody writes it: each adds a change to a list, and the goal is
the stored one with those changes applied. One run at a time acts on the changes and folds them in.
"""

import time
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pydantic import TypeAdapter

from agentd.durable import Batch, Kind, Verbatim
from agentd.goals.models import Change, Goal, apply
from agentd.llm.spending import Spent
from agentd.loop.core import Core

STEER = Kind("goal-steer", quiet=True)
STORED: TypeAdapter[Goal | None] = TypeAdapter(Goal | None)


class GoalStore:
    def __init__(self, core: Core) -> None:
        self.engine = core.engine
        self.spending = core.models.spending

    def get(self, conversation: str) -> Goal | None:
        stored, changes = self.load(conversation)
        return reduce(apply, changes, stored)

    def all(self) -> list[Goal]:
        """The newest first."""
        goals = filter(None, map(self.get, self.engine.query("HKEYS", "goals")))
        return sorted(goals, key=lambda goal: -goal.created)

    def post(self, tx: Batch, goal: Goal, name: str, move: int | None = None, **fields: Any) -> None:
        change = Change(name=name, goal=goal.id, at=time.time(), move=move, fields=fields)
        tx.redis("HSETNX", "goals", goal.conversation, "null")
        tx.redis("RPUSH", f"goal-changes:{goal.conversation}", tx.encode(change))
        tx.spawn(STEER, Verbatim(goal.conversation), key=f"goal:{goal.conversation}")

    def load(self, conversation: str) -> tuple[Goal | None, Sequence[Change]]:
        together = self.engine.redis.pipeline()
        together.hget("goals", conversation)
        together.lrange(f"goal-changes:{conversation}", 0, -1)
        stored, changes = together.execute()
        return STORED.validate_json(stored or "null"), [Change.model_validate_json(change) for change in changes]

    def fold(self, tx: Batch, conversation: str, goal: Goal | None, changes: int) -> None:
        tx.redis("HSET", "goals", conversation, tx.encode(goal))
        tx.redis("LTRIM", f"goal-changes:{conversation}", changes, -1)

    def spent(self, goal: Goal) -> Spent:
        return self.spending.on_goal(goal.id)

    def used(self, goal: Goal) -> dict[str, float]:
        spent = self.spent(goal)
        return {"dollars": spent.dollars, "tokens": spent.tokens, "seconds": goal.active_seconds(time.time())}

    def is_spent(self, goal: Goal) -> bool:
        return goal.budget.is_used_up(self.spent(goal), goal.active_seconds(time.time()))
