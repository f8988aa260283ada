"""What keeps a loop of functions, events and turns from running away."""

from dataclasses import dataclass
from itertools import islice

from agentd.durable import Run
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.models import FUNCTION

MAX_DEPTH = 10
MAX_ANCESTORS = 50  # how far back a run's causes are searched for a loop


@dataclass(frozen=True)
class Rate:
    what: str
    limit: int
    seconds: int
    period: str

    def __str__(self) -> str:
        return f"{self.limit} {self.what} {self.period}"


LOOPS = Rate("runs that it caused itself", 60, 60, "a minute")
NOTICES = Rate("notifications", 60, 3600, "an hour")
WAKES = Rate("turns of the agent", 30, 3600, "an hour")
FREE_MODEL_CALLS = Rate("model calls", 50, 86400, "a day")


class Limits:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.engine = catalog.engine

    def allows(self, name: str, rate: Rate) -> bool:
        """Counts one more use."""
        if self.catalog.store.count_use(name, rate.what, rate.seconds) <= rate.limit:
            return True
        self._warn(name, f"reached its limit of {rate}. More are dropped until that time is up")
        return False

    def refusal(self, run: Run) -> str | None:
        """Why this run must not start."""
        name = str(run.subject)
        if run.depth > MAX_DEPTH:
            self._warn(name, f"was stopped at the limit of {MAX_DEPTH} runs in a chain. It may be in a loop")
            return f"The chain of runs that led to it is at its depth limit of {MAX_DEPTH}."
        if self._caused_itself(run) and not self.allows(name, LOOPS):
            return f"It is at its rate limit of {LOOPS}."
        return None

    def _caused_itself(self, run: Run) -> bool:
        return (FUNCTION.name, run.subject) in islice(self.engine.causes(run), MAX_ANCESTORS)

    def _warn(self, name: str, what: str) -> None:
        """Once an hour for each function and limit."""
        if self.catalog.store.claim_warning(name, what, 3600):
            with self.engine.batch() as tx:
                self.catalog.notify(tx, name, f"The function {name} {what}. See `agentd functions logs {name}`.")
