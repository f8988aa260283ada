"""The Redis keys of functions."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from redis.lock import Lock

from agentd.durable import Batch, Engine
from agentd.errors import UserError
from agentd.sidecar.models import Function, Source, Status, UntrustedSave

LOCK_TIMEOUT = 5
MAX_NAMES_SHOWN = 30
MAX_STATE_KEYS, MAX_STATE_VALUE_LENGTH = 10_000, 1_000_000
COPY_TTL = 3600
REPAIRED_ERROR_TTL = 90 * 86400


class FunctionStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def locked(self) -> AbstractContextManager[object]:
        """Hold it while reading records in order to change them."""
        return Lock(self.engine.redis, "functions-lock", LOCK_TIMEOUT, sleep=0.005, raise_on_release_error=False)

    @contextmanager
    def changing(self) -> Iterator[Batch]:
        with self.locked(), self.engine.batch() as tx:
            yield tx

    def get(self, name: str) -> Function | None:
        stored = self.engine.query("HGET", "functions", name)
        return Function.model_validate_json(stored) if stored else None

    def find(self, name: str) -> Function:
        if function := self.get(name):
            return function
        names = self.names()
        if len(names) > MAX_NAMES_SHOWN:
            names[MAX_NAMES_SHOWN:] = ["…"]
        live = f"These are live: {', '.join(names)}." if names else "None is live."
        raise UserError(f"No function is named {name!r}. {live}")

    def names(self) -> list[str]:
        return sorted(self.engine.query("HKEYS", "functions"))

    def all(self) -> list[Function]:
        stored = self.engine.query("HGETALL", "functions")
        return [Function.model_validate_json(stored[name]) for name in sorted(stored)]

    def put(self, tx: Batch, function: Function) -> None:
        tx.redis("HSET", "functions", function.name, tx.encode(function))

    def delete(self, tx: Batch, name: str) -> None:
        tx.redis("HDEL", "functions", name)
        tx.redis("SREM", "functions-failing", name)

    def source(self, file: str) -> Source | None:
        stored = self.engine.query("HGET", "function-files", file)
        return Source.model_validate_json(stored) if stored else None

    def sources(self) -> dict[str, Source]:
        stored = self.engine.query("HGETALL", "function-files")
        return {file: Source.model_validate_json(stored[file]) for file in sorted(stored)}

    def put_source(self, tx: Batch, file: str, source: Source) -> None:
        tx.redis("HSET", "function-files", file, tx.encode(source))

    def delete_source(self, tx: Batch, file: str) -> None:
        tx.redis("HDEL", "function-files", file)

    def status(self, name: str) -> Status:
        return Status.model_validate(self.engine.query("HGETALL", f"function:{name}"))

    def statuses(self, names: Sequence[str]) -> list[Status]:
        pipeline = self.engine.redis.pipeline(transaction=False)
        for name in names:
            pipeline.hgetall(f"function:{name}")
        return [Status.model_validate(fields) for fields in pipeline.execute()]

    def update_status(self, tx: Batch, name: str, **fields: str | float | None) -> None:
        """None clears a field."""
        for field, value in fields.items():
            if value is None:
                tx.redis("HDEL", f"function:{name}", field)
            else:
                tx.redis("HSET", f"function:{name}", field, value)

    def failing(self) -> list[str]:
        """The functions that are paused because they kept failing."""
        return sorted(self.engine.query("SMEMBERS", "functions-failing"))

    def add_failing(self, tx: Batch, name: str) -> None:
        tx.redis("SADD", "functions-failing", name)

    def is_approved(self, version: str) -> bool:
        """Whether the owner has let this version run without a sandbox."""
        return bool(self.engine.query("SISMEMBER", "functions-approved", version))

    def approve(self, tx: Batch, version: str) -> None:
        tx.redis("SADD", "functions-approved", version)

    def untrusted_save(self, text: str) -> UntrustedSave | None:
        """By content, so that a file keeps its author when it is renamed, copied or rolled back."""
        return self._author(_sha256(text))

    def set_untrusted_save(self, text: str, save: UntrustedSave | None) -> None:
        self._set_author(_sha256(text), save)

    def last_untrusted_save(self, file: str) -> UntrustedSave | None:
        return self._author(file)

    def set_last_untrusted_save(self, file: str, save: UntrustedSave | None) -> None:
        self._set_author(file, save)

    def _author(self, field: str) -> UntrustedSave | None:
        stored = self.engine.query("HGET", "function-authors", field)
        return UntrustedSave.model_validate_json(stored) if stored else None

    def _set_author(self, field: str, save: UntrustedSave | None) -> None:
        if save:
            self.engine.query("HSET", "function-authors", field, save.model_dump_json())
        else:
            self.engine.query("HDEL", "function-authors", field)

    def copy(self, url: str) -> dict[str, Any] | None:
        """What a recent test of a free function fetched."""
        outcome: dict[str, Any] | None = json.loads(self.engine.query("GET", f"function-copy:{_sha256(url)}") or "null")
        return outcome

    def put_copy(self, url: str, outcome: dict[str, Any]) -> None:
        self.engine.query("SET", f"function-copy:{_sha256(url)}", self.engine.encode_data(outcome), "EX", COPY_TTL)

    def refresh_copy(self, url: str, outcome: dict[str, Any]) -> None:
        """Only if there is one, and it expires no later for that."""
        self.engine.query("SET", f"function-copy:{_sha256(url)}", self.engine.encode_data(outcome), "XX", "KEEPTTL")

    def zone(self) -> str | None:
        """The time zone in which the schedules were set."""
        zone: str | None = self.engine.query("GET", "functions-zone")
        return zone

    def set_zone(self, zone: str) -> None:
        self.engine.query("SET", "functions-zone", zone)

    def record_error(self, tx: Batch, fingerprint: str) -> bool:
        """Returns whether the error is new."""
        key = f"function-repaired:{fingerprint}"
        tx.redis("SET", key, 1, "EX", REPAIRED_ERROR_TTL)
        return not self.engine.query("EXISTS", key)

    def count_use(self, name: str, what: str, seconds: int) -> int:
        """Count one more and return the total. The period starts with the first."""
        key, pipeline = f"function-rate:{name}:{what}", self.engine.redis.pipeline()
        pipeline.set(key, 0, ex=seconds, nx=True)
        pipeline.incr(key)
        return int(pipeline.execute()[1])

    def claim_warning(self, name: str, what: str, seconds: int) -> bool:
        """True at most once in that many seconds."""
        return bool(self.engine.query("SET", f"function-told:{name}:{what}", 1, "NX", "EX", seconds))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


class StateStore:
    """A function's `ctx.state`. Each value is stored with whether it may hold outside text."""

    def __init__(self, engine: Engine, function: str) -> None:
        self.engine = engine
        self.hash = f"function-state:{function}"

    def get(self, key: str) -> tuple[Any, bool] | None:
        stored = self.engine.query("HGET", self.hash, self.engine.redact(key))
        return tuple(json.loads(stored)) if stored else None

    def has(self, key: str) -> bool:
        return bool(self.engine.query("HEXISTS", self.hash, self.engine.redact(key)))

    def outside_by_key(self) -> dict[str, bool]:
        return {key: json.loads(stored)[1] for key, stored in self.engine.query("HGETALL", self.hash).items()}

    def put(self, tx: Batch, key: str, value: Any, outside: bool) -> None:
        stored = self.engine.encode_data([value, outside])
        if len(stored) > MAX_STATE_VALUE_LENGTH:
            megabytes = MAX_STATE_VALUE_LENGTH // 10**6
            raise UserError(f"A value in ctx.state can hold {megabytes} MB. Keep less, or use a file.")
        if self.engine.query("HLEN", self.hash) >= MAX_STATE_KEYS and not self.has(key):
            raise UserError(f"ctx.state can hold {MAX_STATE_KEYS:,} keys. Delete old ones.")
        tx.redis("HSET", self.hash, self.engine.redact(key), stored)

    def delete(self, tx: Batch, key: str) -> None:
        tx.redis("HDEL", self.hash, self.engine.redact(key))
