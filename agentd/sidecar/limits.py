"""What keeps a loop of functions, events and turns from running away."""

from dataclasses import dataclass

from agentd.durable import Run
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.models import FUNCTION

MAX_DEPTH = 10
MAX_ANCESTORS = 50  # that are looked at


@dataclass(frozen=True)
class Rate:
    what: str
    most: int
    seconds: int
    period: str

    def __str__(self) -> str:
        return f"{self.most} {self.what} {self.period}"


LOOPS = Rate("runs that it caused itself", 60, 60, "a minute")
NOTICES = Rate("notifications", 60, 3600, "an hour")
WAKES = Rate("turns of the agent", 30, 3600, "an hour")


class Limits:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.engine = catalog.engine

    def allows(self, name: str, rate: Rate) -> bool:
        """Counts one more. The period starts with the first."""
        key, pipeline = f"function-rate:{name}:{rate.what}", self.engine.redis.pipeline()
        pipeline.set(key, 0, ex=rate.seconds, nx=True)
        pipeline.incr(key)
        if pipeline.execute()[1] <= rate.most:
            return True
        self._tell(name, f"reached its limit of {rate}. More are dropped until that time is up")
        return False

    def refusal(self, run: Run) -> str | None:
        """Why this run must not start."""
        name = str(run.subject)
        if run.depth > MAX_DEPTH:
            self._tell(name, f"was stopped at the limit of {MAX_DEPTH} runs in a chain. It may be in a loop")
            return f"The chain of runs that led to it is at its depth limit of {MAX_DEPTH}."
        if self._caused_itself(run) and not self.allows(name, LOOPS):
            return f"It is at its rate limit of {LOOPS}."
        return None

    def _caused_itself(self, run: Run) -> bool:
        cause = run.cause
        for _ in range(MAX_ANCESTORS):
            if not cause:
                break
            kind, subject, cause = self.engine.query("HMGET", f"run:{cause}", "kind", "subject", "cause")
            if (kind, subject) == (FUNCTION.name, run.subject):
                return True
        return False

    def _tell(self, name: str, what: str) -> None:
        """Once an hour for each function and limit."""
        key = f"function-told:{name}:{what}"
        if self.engine.query("SET", key, 1, "NX", "EX", 3600):
            with self.engine.batch() as tx:
                self.catalog.tell(tx, name, f"The function {name} {what}. See `agentd functions logs {name}`.")
