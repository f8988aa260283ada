"""The engine as seen from outside a run: change things in batches, and look at runs."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python
from redis import Redis

from agentd.durable.batch import Batch
from agentd.durable.handler import Handler
from agentd.durable.log import Log
from agentd.durable.records import STATUSES, Input, Kind, Run, Step, metadata_in, new_id
from agentd.durable.redaction import redact_data, redact_record
from agentd.durable.syncing import NotSynced, Syncer, is_deferred
from agentd.errors import UserError

SCRIPT = Path(__file__).with_name("engine.lua").read_text()
MAX_FINISHED_BYTES = 64_000_000
LOOK_AHEAD = 8  # how many runs are looked at for each one that is wanted of certain kinds
ROUTINE = {"tick", "renew", "list"}  # operations of the script that a power cut may take at no cost
WRITES = frozenset(
    """APPEND COPY DECR DECRBY DEL EVAL EXPIRE EXPIREAT GETDEL GETSET HDEL HINCRBY HINCRBYFLOAT HSET HSETNX INCR INCRBY
    INCRBYFLOAT LINSERT LMOVE LPOP LPUSH LREM LSET LTRIM MSET PERSIST PEXPIRE RENAME RESTORE RPOP RPUSH SADD SET SETEX
    SETNX SMOVE SPOP SREM UNLINK XADD XDEL XTRIM ZADD ZINCRBY ZPOPMAX ZPOPMIN ZREM ZREMRANGEBYRANK
    ZREMRANGEBYSCORE""".split()  # noqa: SIM905
)


class Conflict(UserError):
    """What a batch required no longer held, so none of it was stored."""


def whole(text: str) -> str:
    """Without the halves of characters that UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def _json(value: Any) -> str:
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except PydanticSerializationError:  # a lone surrogate, as from a file's name or an emoji cut in two
        return whole(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), ensure_ascii=False))


class Engine:
    def __init__(
        self,
        redis: Redis,
        redact: Callable[[str], str] = str,
        handlers: Mapping[str, Handler] | None = None,
        log: Log | None = None,
    ) -> None:
        """Without a `log`, Redis has to sync each write itself."""
        self.syncer = Syncer(redis, log) if log else None
        self.redis = redis
        self.redact = redact
        self._script = redis.register_script(SCRIPT)
        self.handlers = {} if handlers is None else handlers  # by the name of their kind

    def call(self, *arguments: str | float) -> Any:
        """One operation of the script. It does not wait for the disk."""
        try:
            return self._script(args=arguments)
        finally:
            if arguments[0] not in ROUTINE:
                self._sync_soon()

    def sync(self) -> None:
        """Wait until all that Redis has stored or shown so far is on disk."""
        if self.syncer:
            self.syncer.sync()

    def _sync_soon(self) -> None:
        if self.syncer:
            self.syncer.written.set()

    def store(self, batch: Batch, once: str = "", run: str = "", fence: str = "") -> bool:
        """Returns whether the batch was applied. It is then on disk, unless this is a step with `sync=False`."""
        attempt = new_id()
        result = self.call("batch", attempt, once, run, fence, *batch.arguments)
        if result == -1:
            raise Conflict("Something else changed this at the same moment. Try again.")
        # A repeat waits too, since its sender is told that the first one is stored.
        if self.syncer and not is_deferred.get() and (result or once):
            record = ("ZSCORE", "once", once) if once else ("GET", f"attempt:{attempt}")
            if self.syncer.sync(record) == [None]:
                raise NotSynced("Redis restarted, and lost a write.")
        return bool(result)

    def encode(self, value: Any) -> str:
        """JSON with no secret in its content. All that is stored or published passes through here."""
        text = _json(value)
        return text if self.redact(text) == text else _json(redact_record(value, self.redact))

    def encode_data(self, value: Any) -> str:
        """As `encode`, for data that a function or a caller shaped: none of it is taken for an identifier."""
        return _json(redact_data(value, self.redact))

    @contextmanager
    def batch(self, once: str = "") -> Iterator[Batch]:
        """On disk when the block ends, unless one with the same `once` key was: see `applied` afterwards."""
        batch = Batch(self.encode)
        yield batch
        batch.applied = self.store(batch, once)

    def spawn(self, kind: Kind[Input, Any], input: Input, **options: Any) -> str:
        with self.batch() as batch:
            return batch.spawn(kind, input, **options)

    def emit(self, event: str, data: Any = None) -> None:
        with self.batch() as batch:
            batch.emit(event, data)

    def cancel(self, id: str) -> None:
        run = self.find(id)
        if run.finished and not self.members(run.id):
            raise UserError(f"Run {run.id} has already ended as {run.status}.")
        with self.batch() as batch:
            batch.cancel(run.id)
            if not run.finished and run.kind in self.handlers:
                self.handlers[run.kind].on_abort(run, None, batch)

    def retry(self, id: str) -> None:
        """Go on from the last checkpoint."""
        run = self.find(id)
        if run.status not in ("failed", "cancelled", "held"):
            raise UserError(f"Run {run.id} is {run.status}. Only a failed, cancelled or held run can be retried.")
        with self.batch() as batch:
            batch.retry(run.id)

    def release(self, owner: str, crashed: bool) -> None:
        """Hand back at once the runs of a process that has ended."""
        self.call("release", owner, int(crashed))

    def sweep(self, seconds: float, most: int, max_bytes: int = MAX_FINISHED_BYTES) -> None:
        """Forget the finished runs that are older than `seconds`, or beyond the newest `most` or `max_bytes`."""
        for _ in range(self.query("ZCARD", "finished") // 100 + 1):
            if not self.call("sweep", seconds, most, max_bytes):
                return

    def query(self, *command: str | float) -> Any:
        """One Redis command, with redis-py's parsing of the reply. A write waits for the disk as a batch does."""
        reply = self.redis.execute_command(*command)  # type: ignore[no-untyped-call]
        if command[0] in WRITES and not is_deferred.get():
            self.sync()
        return reply

    def now(self) -> float:
        """Redis's clock, which all machines share."""
        seconds, microseconds = self.query("TIME")
        return float(seconds + microseconds / 1e6)

    def get(self, id: str) -> Run | None:
        """A run that has ended is on disk when this returns, since its result may be passed on."""
        fields = self.query("HGETALL", f"run:{id}")
        if "finished" in fields and not is_deferred.get():
            self.sync()
        return Run.parse(fields) if fields else None

    def find(self, prefix: str) -> Run:
        if run := self.get(prefix):
            return run
        known = self.query("ZRANGE", "runs", 0, -1)
        matches = [id for id in known if id.startswith(prefix)]
        if len(matches) == 1 and (run := self.get(matches[0])):
            return run
        how_many = "More than one run has" if matches else "No run has"
        raise UserError(f"{how_many} an id that starts with {prefix!r}. See `agentd runs list`.")

    def steps(self, id: str) -> list[Step]:
        records = self.query("HGETALL", f"steps:{id}")
        return sorted((Step.parse(name, record) for name, record in records.items()), key=lambda step: step.at)

    def step(self, id: str, name: str) -> Step | None:
        record = self.query("HGET", f"steps:{id}", name)
        return Step.parse(name, record) if record else None

    def has_step(self, id: str, name: str) -> bool:
        """Whether the step is on record: it is done, or it is an effect that has begun."""
        return bool(self.query("HEXISTS", f"steps:{id}", name))

    def failures(self, id: str) -> int:
        """How many attempts the run has used up since its last checkpoint."""
        return int(self.query("HGET", f"run:{id}", "failures") or 0)

    def due(self, id: str) -> float | None:
        """When the engine next looks at the run. For one that sleeps, that is when it wakes. None if never."""
        due: float | None = self.query("ZSCORE", "due", id)
        return due

    def due_by(self, when: float) -> set[str]:
        """The ids of the runs that are due at or before a time."""
        return set(self.query("ZRANGEBYSCORE", "due", "-inf", when))

    def metadata(self, id: str) -> dict[str, str]:
        """What `Batch.set_metadata` stored with the run."""
        return metadata_in(self.query("HGETALL", f"run:{id}"))

    def metadata_values(self, kind: Kind, name: str) -> set[str]:
        """Every value that a field of metadata has among the runs of a kind."""
        pipeline = self.redis.pipeline(transaction=False)
        for id in self.query("ZRANGE", f"runs:kind:{kind.name}", 0, -1):
            pipeline.hget(f"run:{id}", name)
        return set(pipeline.execute()) - {None}

    def causes(self, run: Run) -> Iterator[tuple[str, str | None]]:
        """The kind and subject of the run that started this one, then of the run that started that, and so on."""
        cause = run.cause
        while cause:
            kind, subject, cause = self.query("HMGET", f"run:{cause}", "kind", "subject", "cause")
            if kind:
                yield kind, subject

    def members(self, group: str) -> list[Run]:
        """The live runs of a group, or the live children of a run."""
        return sorted(self._load(self.query("SMEMBERS", f"group:{group}")), key=lambda run: run.created)

    def counts(self) -> dict[str, int]:
        return {status: self.query("ZCARD", f"runs:status:{status}") for status in STATUSES}

    def runs(self, limit: int = 50, skip: int = 0, until: float = float("inf"), **filters: str | None) -> list[Run]:
        """The newest runs up to a time that match each given `kind`, `status`, `conversation`, `subject`, `cause`."""
        return self._load(self._newest(skip + limit, until, filters)[skip:])

    def runs_of(self, kinds: Collection[str], limit: int, skip: int, until: float, **filters: str | None) -> list[Run]:
        """As `runs`, for several kinds together."""
        wanted = skip + limit
        newest = self._newest(wanted * LOOK_AHEAD, until, filters)
        found = [id for id, kind in self._field(newest, "kind") if kind in kinds]
        # Searching each kind is the last resort, since it reads a whole index for one that has no match.
        if len(found) < wanted and len(newest) == wanted * LOOK_AHEAD:
            ids = [id for kind in kinds for id in self._newest(wanted, until, filters | {"kind": kind})]
            created = {id: float(at or 0) for id, at in self._field(ids, "created")}
            found = sorted(ids, key=lambda id: (created[id], id), reverse=True)
        return self._load(found[skip:wanted])

    def _field(self, ids: list[str], name: str) -> Iterator[tuple[str, str | None]]:
        pipeline = self.redis.pipeline(transaction=False)
        for id in ids:
            pipeline.hget(f"run:{id}", name)
        return zip(ids, pipeline.execute(), strict=True)

    def _newest(self, count: int, until: float, filters: Mapping[str, str | None]) -> list[str]:
        if filters.get("status") not in (None, *STATUSES):
            raise UserError(f"No run can have the status {filters['status']!r}. Use one of: {', '.join(STATUSES)}.")
        indexes = [f"runs:{field}:{value}" for field, value in filters.items() if value] or ["runs"]
        indexes.sort(key=lambda index: self.query("ZCARD", index))
        return list(self.call("list", until, count, *indexes))

    def _load(self, ids: list[str]) -> list[Run]:
        pipeline = self.redis.pipeline(transaction=False)
        for id in ids:
            pipeline.hgetall(f"run:{id}")
        return [Run.parse(fields) for fields in pipeline.execute() if fields]
