"""Celery carries only the ids of runs. The truth is in the engine, so a lost or doubled task is harmless."""

import ssl
from collections.abc import Callable
from typing import Any

from celery import Celery
from celery.worker import WorkController, consumer
from kombu.exceptions import OperationalError
from redis import RedisError

TASK = "agentd.advance"


class Consumer(consumer.Consumer):  # type: ignore[misc]
    def ensure_connected(self, conn: Any) -> Any:
        """Reconnect every 0.25 s. Celery's own backoff grows to half a minute, and would delay work after an outage."""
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


def send(app: Any, run: str, queue: str) -> None:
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
