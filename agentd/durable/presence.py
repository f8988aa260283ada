"""Which processes are alive. `alive:ROLE` holds each process's name, with the time until which it counts as alive."""

import os
import socket
from pathlib import Path
from typing import get_args

from agentd.durable.batch import Batch
from agentd.durable.engine import Engine
from agentd.durable.records import Role

ROLES: tuple[Role, ...] = get_args(Role)
FORGET_AFTER = 86400
MAX_ALIVE_SECONDS = 60  # far more than any heartbeat asks for


def process_name(pid: int | None = None) -> str:
    """The name of a process on this machine, by default the current one. It is also the owner of its leases."""
    return f"{_machine()}:{pid or os.getpid()}"


def _machine() -> str:
    """Process ids are unique only within one host and one container."""
    return f"{socket.gethostname()}:{Path('/proc/self/ns/pid').stat().st_ino}"


class Presence:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def join(self, role: Role, process: str) -> None:
        """Record a process that is starting, so that its runs are released even if it dies before its first beat."""
        self.beat(role, process, -1)

    def beat(self, role: Role, process: str, seconds: float) -> None:
        """The process counts as alive for this many more seconds."""
        self.engine.redis.zadd(f"alive:{role}", {process: self.engine.now() + seconds})  # not worth a sync

    def leave(self, role: Role, process: str) -> None:
        self.engine.query("ZREM", f"alive:{role}", process)

    def has_joined(self, role: Role) -> bool:
        """Whether any process of the role has started and not left, dead or alive."""
        return bool(self.engine.query("EXISTS", f"alive:{role}"))

    def is_alive(self, role: Role, process: str) -> bool:
        return float(self.engine.query("ZSCORE", f"alive:{role}", process) or 0) > self.engine.now()

    def alive(self, role: Role) -> list[str]:
        return list(self.engine.query("ZRANGEBYSCORE", f"alive:{role}", self.engine.now(), "+inf"))

    def counts(self) -> dict[str, int]:
        """The number of live processes of each role."""
        now = self.engine.now()
        return {role: self.engine.query("ZCOUNT", f"alive:{role}", now, "+inf") for role in ROLES}

    def release_dead(self, role: Role, alone: bool) -> None:
        """Hand back the runs of dead processes. With `alone` the caller is its role's only one, so all are dead."""
        self.engine.query("ZREMRANGEBYSCORE", f"alive:{role}", 0, self.engine.now() - FORGET_AFTER)
        for process in self.engine.query("ZRANGE", f"alive:{role}", 0, -1):
            machine, _, pid = process.rpartition(":")
            if alone or (machine == _machine() and not Path("/proc", pid).exists()):
                self.engine.release(process, crashed=True)
                self.leave(role, process)

    def realign(self, tx: Batch) -> None:
        """After the clock was set back, a dead process would count as alive until the clock caught up."""
        now = self.engine.now()
        for role in ROLES:
            for process in self.engine.query("ZRANGEBYSCORE", f"alive:{role}", now + MAX_ALIVE_SECONDS, "+inf"):
                tx.redis("ZADD", f"alive:{role}", "XX", now, process)
