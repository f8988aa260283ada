"""What was spent on models, and which of them are failing, in Redis."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date

from pydantic import BaseModel

from agentd.durable import Batch, Engine

DAYS_KEPT = 400
TOTAL = "total all"  # the account that every call is added to
CAPPED = "total capped"  # the account of the calls that count against the daily cap
OUTAGES = "troubles"


class ModelOutage(BaseModel):
    reason: str
    held: bool  # the model is blocked until someone acts, as opposed to briefly unavailable
    since: float
    until: float
    key: str  # a digest of the API key that was in use


class OutageStore:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def all(self) -> dict[str, ModelOutage]:
        stored = self.engine.query("HGETALL", OUTAGES)
        return {model: ModelOutage.model_validate_json(outage) for model, outage in stored.items()}

    def save(self, model: str, outage: ModelOutage) -> None:
        self.engine.query("HSET", OUTAGES, model, self.engine.encode(outage))

    def clear(self, tx: Batch, model: str) -> None:
        tx.redis("HDEL", OUTAGES, model)

    def clear_all(self, tx: Batch) -> None:
        tx.redis("DEL", OUTAGES)


class SpendingStore:
    """One hash for each day and each goal. A field is a figure and an account, as in `dollars model NAME`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def add(self, day: date, accounts: Iterable[str], goal: str | None, figures: Mapping[str, float]) -> None:
        with self.engine.batch() as tx:
            _add(tx, f"spent:{day}", accounts, figures)
            if goal:
                _add(tx, f"spent:goal:{goal}", [TOTAL], figures)

    def day_total(self, day: date, figures: Sequence[str]) -> dict[str, str]:
        return self._read(f"spent:{day}", TOTAL, figures)

    def goal_total(self, goal: str, figures: Sequence[str]) -> dict[str, str]:
        return self._read(f"spent:goal:{goal}", TOTAL, figures)

    def breakdown(self, day: date, dimension: str) -> Iterator[tuple[str, str, str]]:
        """The name, the figure and the amount, for each account of this dimension."""
        for field, amount in self.engine.query("HGETALL", f"spent:{day}").items():
            figure, found, name = field.split(" ", 2)
            if found == dimension:
                yield name, figure, amount

    def against_cap(self, day: date) -> list[str | None]:
        """The day's dollars and their cap, then its unpriced tokens and their cap. None for what is not set."""
        fields = f"dollars {CAPPED}", "dollars cap today", f"unpriced {CAPPED}", "unpriced cap today"
        return list(self.engine.query("HMGET", f"spent:{day}", *fields))

    def set_cap(self, tx: Batch, day: date, figure: str, amount: float) -> None:
        tx.redis("HSET", f"spent:{day}", f"{figure} cap today", amount)

    def _read(self, key: str, account: str, figures: Sequence[str]) -> dict[str, str]:
        amounts = self.engine.query("HMGET", key, *(f"{figure} {account}" for figure in figures))
        return {figure: amount for figure, amount in zip(figures, amounts, strict=True) if amount}


def _add(tx: Batch, key: str, accounts: Iterable[str], figures: Mapping[str, float]) -> None:
    tx.increment(key, {f"{figure} {account}": amount for account in accounts for figure, amount in figures.items()})
    tx.redis("EXPIRE", key, DAYS_KEPT * 86400)
