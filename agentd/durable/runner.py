"""Executes runs in one process, and keeps their leases."""

import json
import logging
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace

from redis import RedisError

from agentd.durable.batch import Batch
from agentd.durable.context import Context
from agentd.durable.engine import Engine, whole
from agentd.durable.handler import Handler
from agentd.durable.records import new_id
from agentd.durable.signals import Interrupted, Retry, Suspended, backoff
from agentd.errors import UserError, explain, is_disk_full

MAX_CRASHES = 5
CRASH_DELAY = 30  # seconds before a persistent run goes on, in case it is the cause of the crashes

log = logging.getLogger(__name__)
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class Runner:
    def __init__(self, engine: Engine, owner: str, lease: float) -> None:
        self.engine = engine
        self.handlers = engine.handlers
        self.owner = owner
        self.lease = lease
        self.active: dict[str, Context] = {}  # by fence
        self.received = 0
        self._stopping = False

    def execute(self, id: str) -> None:
        """Take the run as far as it can go. Does nothing if it is not ready or someone else has it."""
        self.received += 1
        fence = new_id()
        if self._stopping or not (claim := self.engine.call("claim", id, fence, self.owner, self.lease)):
            return
        fields, steps, events, now = claim
        ctx = self.active[fence] = Context(self.engine, fence, _pairs(fields), _pairs(steps), float(now))
        ctx.execute = self.execute
        logged_as = current_run.set(id)
        try:
            self._advance(ctx, int(events), has_checkpoints=bool(steps))
        except RedisError as error:
            log.warning("Redis failed, so the run resumes when its lease ends: %s", explain(error))
        finally:
            del self.active[fence]
            current_run.reset(logged_as)

    def _advance(self, ctx: Context, events: int, has_checkpoints: bool) -> None:
        try:
            handler = self._handler_for(ctx, has_checkpoints)
            result = self.engine.encode(handler.run(ctx, handler.kind.input_of(ctx.run)))
        except Interrupted:
            pass
        except Suspended as suspended:
            self._suspend(ctx, suspended.until, suspended.awaits, is_date=suspended.is_date)
        except Retry as retry:
            self._retry(ctx, retry, events)
        except RedisError as error:
            self._retry(ctx, Retry(f"Redis failed: {explain(error)}"), events)
        except Exception as error:
            if is_disk_full(error):
                return self._retry(ctx, Retry(explain(error)), events)
            if not isinstance(error, UserError):
                log.exception("The %s run raised an error", ctx.run.kind)
            self._fail(ctx, explain(error))
        else:
            self.engine.call("finish", ctx.run.id, ctx.counted_fence, "completed", result)

    def _handler_for(self, ctx: Context, has_checkpoints: bool) -> Handler:
        handler = self.handlers.get(ctx.run.kind)
        if handler and ctx.run.version < handler.kind.version and not has_checkpoints:
            self._stamp(ctx, handler.kind.version)
        if not handler or handler.kind.version != ctx.run.version:
            raise UserError(f"This agentd cannot resume a {ctx.run.kind} run of version {ctx.run.version}.")
        if ctx.crashes > MAX_CRASHES:
            reason = f"Its process died {ctx.crashes} times at the same step. See `agentd logs`."
            if not handler.kind.persistent:
                raise UserError(reason)
            batch = Batch(self.engine.encode)
            batch.redis("HDEL", f"run:{ctx.run.id}", "crashes")
            ctx.store(batch)
            raise Retry(reason, after=CRASH_DELAY)
        return handler

    def _stamp(self, ctx: Context, version: int) -> None:
        """A version describes checkpoints, so a run takes the current one before it stores its first."""
        batch = Batch(self.engine.encode)
        batch.redis("HSET", f"run:{ctx.run.id}", "version", version)
        ctx.store(batch)
        ctx.run = replace(ctx.run, version=version)

    def _retry(self, ctx: Context, retry: Retry, events: int) -> None:
        kind = self.handlers[ctx.run.kind].kind
        if not (retry.patient or kind.persistent) and ctx.failures + 1 >= kind.attempts:
            self._fail(ctx, f"{retry} (tried {kind.attempts} times)")
            return
        delay = backoff(ctx.failures + 1) if retry.after is None else retry.after
        log.info("Trying again in %.1f s: %s", delay, retry)
        awaits = {f"event:{retry.wake_on}": events} if retry.wake_on else {}
        self._suspend(ctx, ctx.clock() + delay, awaits, str(retry), counted=not retry.patient)

    def _suspend(
        self,
        ctx: Context,
        until: float | None,
        awaits: Mapping[str, int],
        reason: str = "",
        counted: bool = False,
        is_date: bool = False,
    ) -> None:
        details = json.dumps(awaits), whole(self.engine.redact(reason)), int(counted), int(is_date)
        self.engine.call("suspend", ctx.run.id, ctx.counted_fence, "" if until is None else until, *details)

    def _fail(self, ctx: Context, reason: str) -> None:
        reason = whole(reason)
        log.warning("The %s run failed: %s", ctx.run.kind, reason)
        batch = Batch(self.engine.encode, ctx.run)
        if handler := self.handlers.get(ctx.run.kind):
            handler.on_abort(ctx.run, reason, batch)
        reason = self.engine.redact(reason)
        self.engine.call("finish", ctx.run.id, ctx.counted_fence, "failed", reason, *batch.arguments)

    def keep_leases(self) -> None:
        """Renew for ever, and interrupt at once a run that is no longer ours."""
        with self.engine.redis.pubsub() as interrupts:
            interrupts.subscribe("interrupts")
            renewed = time.monotonic()
            while True:
                message = interrupts.get_message(timeout=self.lease / 6)
                # After a new subscription any run may have missed its signal.
                everyone = time.monotonic() - renewed > self.lease / 6 or (message and message["type"] == "subscribe")
                if everyone:
                    renewed = time.monotonic()
                for ctx in list(self.active.values()):
                    suspect = everyone or (message and message["data"] == ctx.run.id)
                    if suspect and not self.engine.call("renew", ctx.run.id, ctx.fence, self.lease):
                        ctx.interrupt()

    def stop(self, grace: float) -> None:
        """Give effects in flight a moment to end, and hand every run back."""
        self._stopping = True
        deadline = time.monotonic() + grace
        while self.active and time.monotonic() < deadline:
            for ctx in list(self.active.values()):
                if not ctx.acting:
                    ctx.interrupt()
            time.sleep(0.02)
        self.engine.release(self.owner, crashed=False)


def _pairs(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
