"""Celery carries only the ids of runs. The truth is in the engine, so a lost or doubled task is harmless."""

import ssl
from collections.abc import Callable
from typing import Any

# Celery would import these in each role after the fork, where the memory is no longer shared.
import billiard.pool  # noqa: F401
import celery.app.amqp
import celery.app.control
import celery.app.events
import celery.app.trace
import celery.backends.base
import celery.concurrency.thread
import celery.events.dispatcher
import celery.events.receiver
import celery.loaders.app
import celery.worker.autoscale
import celery.worker.components
import celery.worker.consumer.delayed_delivery
import celery.worker.strategy
import kombu.transport.redis  # noqa: F401
from celery import Celery
from celery.worker import WorkController
from kombu.exceptions import OperationalError
from redis import RedisError

TASK = "agentd.advance"


class Consumer(celery.worker.consumer.Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Celery's own pauses grow to half a minute, which work would wait after every long outage."""
        self.first_connection_attempt = False
        return conn.ensure_connection(interval_start=0.25, interval_step=0)


def celery_for(redis_url: str) -> Any:
    app = Celery("agentd", broker=redis_url.replace("unix://", "redis+socket://", 1), fixups=[], set_as_current=True)
    app.conf.update(
        task_ignore_result=True,
        task_acks_late=False,  # the lease, not the broker, brings back the work of a dead process
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={"ack_emulation": False, "priority_steps": [0]},
    )
    if redis_url.startswith("rediss://") and "ssl_cert_reqs" not in redis_url:
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    return app


def nudge(app: Any, run: str, queue: str) -> None:
    try:
        app.send_task(TASK, [run], queue=queue, ignore_result=True)
    except OperationalError as error:
        raise RedisError(str(error)) from error


def consume(app: Any, queue: str, threads: int, execute: Callable[[str], None], ready: Callable[[], None]) -> None:
    """Work the queue for ever."""

    @app.task(name=TASK)  # type: ignore[untyped-decorator]
    def advance(run: str) -> None:
        execute(run)

    WorkController(
        app=app,
        consumer_cls=Consumer,
        pool_cls="threads",
        concurrency=threads,
        queues=[queue],
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        ready_callback=lambda _: ready(),
    ).start()
