"""How a process shows that it can work."""

import logging
import os
import threading
import time
from collections.abc import Callable

from agentd.durable import Role
from agentd.durable.diagnostics import queue_length
from agentd.durable.presence import Presence
from agentd.durable.runner import Runner
from agentd.service import heap

BEAT_INTERVAL = 3
MAX_MISSED_BEATS = 4
STALL_TIMEOUT = 12
log = logging.getLogger(__name__)


def beat(runner: Runner, role: Role, threads: int, ready: threading.Event, on_beat: Callable[[], object]) -> None:
    """Beat for ever. If the queue stops draining while threads are free, end the process so that it is restarted."""
    ready.wait()
    presence, stalled = Presence(runner.engine), 0.0
    interval = min(BEAT_INTERVAL, runner.lease / MAX_MISSED_BEATS)
    trimmed_at = -1  # the count of runs at the time
    while True:
        received = runner.received
        on_beat()
        presence.beat(role, runner.owner, interval * MAX_MISSED_BEATS)
        time.sleep(interval)
        is_idle = runner.received == received and len(runner.active) < threads
        if is_idle and trimmed_at != received:
            heap.give_back()
            trimmed_at = received
        stalled = stalled + interval if is_idle and queue_length(runner.engine, role) else 0
        if stalled >= STALL_TIMEOUT and role != "gateway":
            log.error("The queue is not draining, so this process ends")
            runner.stop(grace=2)
            os._exit(1)
