"""The migration step of scheduled tasks."""

import json
from contextlib import suppress

from redis import Redis
from redis.client import Pipeline

from agentd.reminders.models import PREFIX, ReminderInput
from agentd.safety.grants import Grant
from agentd.storage.home import Home
from agentd.storage.migrations import Migration


def _grant_reach(home: Home, redis: Redis, tx: Pipeline) -> None:
    """Format 1 gave a task no grants. The owner wrote or approved its text, so it may read the addresses there."""
    for _, slot in redis.hscan_iter("schedules", f"{PREFIX}*", count=1000):
        with suppress(ValueError, KeyError):  # one damaged record must not keep agentd from starting
            task = ReminderInput.model_validate(json.loads(slot)["input"])
            for permission in task.reach:
                grant = Grant(kind=permission.kind, subject=permission.subject, holder=task.job.holder)
                tx.hset("grants", grant.id, grant.model_dump_json())


TASK_REACH = Migration("task-reach", _grant_reach, keys=lambda redis: ["grants"])
