"""The engine's migration steps."""

import json
from typing import Any

from redis import Redis
from redis.client import Pipeline

from agentd.storage.home import Home
from agentd.storage.migrations import Migration


def _references(redis: Redis) -> list[str]:
    slots: Any = redis.zrange("runs:kind:slot", 0, -1)
    return ["schedules", *redis.scan_iter("subscribers:*", count=1000), *(f"run:{id}" for id in slots)]


def _keep_only_names(home: Home, redis: Redis, tx: Pipeline) -> None:
    """Format 1 stored a kind's version in each subscription, and the whole kind in each slot of a schedule."""
    for key in _references(redis):
        fields: Any = redis.hgetall(key)
        for field in fields.keys() & {"input"} if key.startswith("run:") else fields:
            try:
                reference = json.loads(fields[field])
            except ValueError:
                continue  # one damaged record must not keep agentd from starting
            reference.pop("version", None)
            if isinstance(reference["kind"], dict):
                reference["kind"] = reference["kind"]["name"]
            tx.hset(key, field, json.dumps(reference, ensure_ascii=False, separators=(",", ":")))


KIND_NAMES = Migration("kind-names", _keep_only_names, keys=_references)
