"""Where goals are kept.

Commands and runs change a goal at the same time, so none of them writes it directly. Each appends a change to a list,
and readers apply that list to the stored goal. One `STEER` run at a time acts on the changes and stores the result.
"""

import json
import time
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from pydantic import TypeAdapter

from agentd.durable import Batch, Engine, Verbatim
from agentd.goals.models import STEER, Change, Goal, apply
from agentd.llm.spending import Spending, Spent

STORED: TypeAdapter[Goal | None] = TypeAdapter(Goal | None)


class GoalStore:
    def __init__(self, engine: Engine, spending: Spending) -> None:
        self.engine = engine
        self.spending = spending

    def get(self, conversation: str) -> Goal | None:
        if not self.engine.query("HEXISTS", "goals", conversation):  # every turn asks, and most chats have none
            return None
        stored, changes = self.load(conversation)
        return reduce(apply, changes, stored)

    def all(self) -> list[Goal]:
        """The newest first."""
        goals = filter(None, map(self.get, self.engine.query("HKEYS", "goals")))
        return sorted(goals, key=lambda goal: -goal.created)

    def post(self, tx: Batch, goal: Goal, name: str, move: int | None = None, **fields: Any) -> None:
        """Append a change. With a `move`, it is ignored if the goal has moved on by then."""
        change = Change(name=name, goal=goal.id, at=time.time(), move=move, fields=fields)
        tx.redis("HSETNX", "goals", goal.conversation, "null")
        tx.redis("RPUSH", f"goal-changes:{goal.conversation}", tx.encode(change))
        tx.spawn(STEER, Verbatim(goal.conversation), key=f"goal:{goal.conversation}")

    def load(self, conversation: str) -> tuple[Goal | None, Sequence[Change]]:
        pipeline = self.engine.redis.pipeline()
        pipeline.hget("goals", conversation)
        pipeline.lrange(f"goal-changes:{conversation}", 0, -1)
        stored, changes = pipeline.execute()
        return STORED.validate_json(stored or "null"), [Change.model_validate_json(change) for change in changes]

    def save(self, tx: Batch, conversation: str, goal: Goal | None, applied: int) -> None:
        """Store the goal, and drop the first `applied` changes, which it includes."""
        tx.redis("HSET", "goals", conversation, tx.encode(goal))
        tx.redis("LTRIM", f"goal-changes:{conversation}", applied, -1)

    def baseline(self, goal: Goal) -> dict[str, str]:
        """The digests of its protected files when it was set, by path."""
        return dict(json.loads(self.engine.query("GET", f"goal-baseline:{goal.baseline}")))

    def save_baseline(self, tx: Batch, goal: Goal, digests: Mapping[str, str]) -> None:
        tx.redis("SET", f"goal-baseline:{goal.baseline}", json.dumps(digests))

    def delete_baseline(self, tx: Batch, goal: Goal) -> None:
        tx.redis("DEL", f"goal-baseline:{goal.baseline}")

    def spent(self, goal: Goal) -> Spent:
        return self.spending.on_goal(goal.id)

    def is_spent(self, goal: Goal) -> bool:
        return goal.budget.is_used_up(self.spent(goal), goal.active_seconds(time.time()))
