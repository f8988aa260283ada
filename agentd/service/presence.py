"""How a process shows that it can work, and hands back the runs of those that died."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from agentd.durable import Engine
from agentd.durable.runner import Runner

BEAT_SECONDS = 3
MISSED_BEATS = 4
STALL_SECONDS = 12
FORGET_AFTER = 86400
log = logging.getLogger(__name__)


def machine() -> str:
    """Process ids mean the same only within one host and one container."""
    return f"{socket.gethostname()}:{Path('/proc/self/ns/pid').stat().st_ino}"


def release_dead(engine: Engine, role: str, alone: bool) -> None:
    """`alone` says that this is the only process of its role, so any other on record is dead."""
    engine.query("ZREMRANGEBYSCORE", f"alive:{role}", 0, engine.now() - FORGET_AFTER)
    for owner in engine.query("ZRANGE", f"alive:{role}", 0, -1):
        where, _, pid = owner.rpartition(":")
        if alone or (where == machine() and not Path("/proc", pid).exists()):
            engine.release(owner, crashed=True)
            engine.query("ZREM", f"alive:{role}", owner)


def beat(runner: Runner, role: str, threads: int, ready: threading.Event, each: Callable[[], object]) -> None:
    """For ever, unless the queue stops draining while threads are free: then the process ends, to be restarted."""
    ready.wait()
    engine, stalled, nudges = runner.engine, 0.0, runner.nudges
    pause = min(BEAT_SECONDS, runner.lease / MISSED_BEATS)
    while True:
        each()
        engine.query("ZADD", f"alive:{role}", engine.now() + pause * MISSED_BEATS, runner.owner)
        time.sleep(pause)
        is_stuck = runner.nudges == nudges and len(runner.active) < threads and engine.query("LLEN", role) > 0
        stalled, nudges = stalled + pause if is_stuck else 0, runner.nudges
        if stalled >= STALL_SECONDS and role != "gateway":
            log.error("The queue is not draining, so this process ends")
            runner.stop(grace=2)
            os._exit(1)
