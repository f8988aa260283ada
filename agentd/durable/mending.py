"""Makes the engine's records agree with each other again, after some writes to Redis were lost."""

from agentd.durable.engine import Engine
from agentd.durable.records import STATUSES, Run
from agentd.durable.schedules import SLOT, Schedules

LIVE = ("queued", "running", "waiting", "held")


def mend(engine: Engine, lost_writes: int) -> int:
    """Call it while nothing else uses Redis. Returns how many runs were too incomplete to keep."""
    engine.query("INCRBY", "events", lost_writes)  # an event's number must never be used twice
    ids = {key.removeprefix("run:") for key in engine.redis.scan_iter("run:*", count=1000)}
    runs = {id: run for id in ids if (run := _mend_run(engine, id))}
    live = {id for id, run in runs.items() if run.status in LIVE}
    _drop_stale_entries(engine, set(runs), live)
    for id in live:
        _reindex(engine, runs[id])
    schedules = Schedules(engine)
    for slot in schedules.all():
        if not engine.members(group := f"schedule:{slot.name}"):
            engine.spawn(SLOT, slot, at=slot.due, group=group)
    return len(ids) - len(runs)


def _mend_run(engine: Engine, id: str) -> Run | None:
    """The run's own record decides what the indexes say of it."""
    fields = engine.query("HGETALL", key := f"run:{id}")
    fields |= {"id": id, "status": fields.get("status", "queued")}
    if "finished" in fields and fields["status"] in LIVE:
        fields["status"] = "completed" if "result" in fields else "failed"
    if fields["status"] not in LIVE:
        fields.setdefault("finished", engine.now())
    try:
        run = Run.parse(fields)
        int(fields["since"]), fields["queue"]  # the Lua script cannot do without these two
    except (KeyError, ValueError):
        engine.query("DEL", key, f"steps:{id}")
        return None
    with engine.redis.pipeline(transaction=False) as pipeline:
        pipeline.hset(key, mapping={name: fields[name] for name in ("id", "status", "finished") if name in fields})
        for status in set(STATUSES) - {run.status}:
            pipeline.zrem(f"runs:status:{status}", id)
        for index in ("runs", f"runs:status:{run.status}", f"runs:kind:{run.kind}"):
            pipeline.zadd(index, {id: run.created})
        if run.finished:
            pipeline.zadd("finished", {id: run.finished}, nx=True)
        pipeline.execute()
    return run


def _drop_stale_entries(engine: Engine, known: set[str], live: set[str]) -> None:
    """An ended run at the head of a key's queue would keep the others waiting for ever."""
    for pattern, allowed in (("runs", known), ("runs:*", known), ("finished", known - live), ("due", live)):
        for key in engine.redis.scan_iter(pattern, count=1000):
            for id in set(engine.query("ZRANGE", key, 0, -1)) - allowed:
                engine.query("ZREM", key, id)
    for pattern in ("group:*", "waiters:*", "owned:*"):
        for key in engine.redis.scan_iter(pattern, count=1000):
            for id in set(engine.query("SMEMBERS", key)) - live:
                engine.query("SREM", key, id)
    for key in engine.redis.scan_iter("line:*", count=1000):
        for id in set(engine.query("LRANGE", key, 0, -1)) - live:
            engine.query("LREM", key, 0, id)


def _reindex(engine: Engine, run: Run) -> None:
    """Return a live run to its group, to the queue of its key, and to the `due` index."""
    fields = engine.query("HGETALL", f"run:{run.id}")
    line = engine.query("LRANGE", f"line:{fields['key']}", 0, -1) if "key" in fields else [run.id]
    if run.id not in line and ("lined" in fields or run.status == "queued"):
        engine.query("RPUSH", f"line:{fields['key']}", run.id)
        engine.query("HSET", f"run:{run.id}", "lined", 1)
        line.append(run.id)
    if "group" in fields and run.status != "held":
        engine.query("SADD", f"group:{fields['group']}", run.id)
    if run.status == "queued" and line[0] == run.id:
        engine.query("ZADD", "due", "NX", engine.now(), run.id)
    elif run.status == "waiting" and not has_begun(engine, run):
        engine.query("ZADD", "due", "NX", fields.get("at", engine.now()), run.id)


def has_begun(engine: Engine, run: Run) -> bool:
    """Whether a waiting run has ever been executed. Suspending one sets its `error`, if only to nothing."""
    return bool(engine.query("HEXISTS", f"run:{run.id}", "error") or engine.query("EXISTS", f"steps:{run.id}"))
