"""Waiting until what Redis holds is on disk. Nothing outside may depend on a write before that."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from redis import ConnectionError, Redis, RedisError, ResponseError

from agentd.durable.log import Log
from agentd.errors import explain

SYNC_DELAY = 0.1  # seconds, for the writes that nobody waits for
IDLE_INTERVAL = 60  # so that an idle process lets go of a log that was rewritten
log = logging.getLogger(__name__)
is_deferred: ContextVar[bool] = ContextVar("is_deferred", default=False)


class NotSynced(RedisError):
    """A write may not be on disk."""


@contextmanager
def deferred(is_on: bool = True) -> Iterator[None]:
    """The block has no outside effects, so its writes do not wait for the disk."""
    token = is_deferred.set(is_on)
    try:
        yield
    finally:
        is_deferred.reset(token)


class Syncer:
    def __init__(self, redis: Redis, log: Log) -> None:
        self.redis = redis
        self.log = log
        self.written = threading.Event()

    def sync(self, *reads: Sequence[str]) -> list[Any]:
        """Returns the replies to `reads`, which can show that a write was not lost in a restart just before."""
        pipeline: Any = self.redis.pipeline(transaction=False)
        pipeline.ping()  # Redis confirms a write that it could not log, and then refuses this
        for read in reads:
            pipeline.execute_command(*read)
        try:
            replies = pipeline.execute()
        except ResponseError as error:
            if "MISCONF" in str(error):
                cause = "The disk is full" if "No space" in str(error) else str(error).partition("MISCONF ")[2]
                log.error("Stopping Redis, which cannot write its log. %s.", cause)
                self._stop_redis()
            raise
        try:
            self.log.sync()
        except OSError as error:
            with suppress(ResponseError):  # a rewrite is already under way
                self.redis.bgrewriteaof()
            raise NotSynced(f"Redis's log could not be synced, so check the disk. {explain(error)}") from error
        return list(replies[1:])

    def confirm(self, keys: Sequence[str]) -> None:
        """Wait for the batches that were stored with these `once` keys while the wait was deferred."""
        if None in self.sync(*(("ZSCORE", "once", key) for key in keys)):
            raise NotSynced("Redis restarted, and lost a write.")

    def _stop_redis(self) -> None:
        """Or it would log the refused writes once there is room. The client would repeat this after the restart."""
        connection: Any = self.redis.connection_pool.get_connection()
        try:
            with suppress(ConnectionError):  # which is how it confirms
                connection.send_command("SHUTDOWN", "NOSAVE")
                connection.read_response()
        finally:
            connection.disconnect()
            self.redis.connection_pool.release(connection)

    def keep_synced(self) -> None:
        while True:
            self.written.wait(IDLE_INTERVAL)
            time.sleep(SYNC_DELAY)
            self.written.clear()
            self.sync()
