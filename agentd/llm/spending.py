"""Records what model calls cost, and enforces the daily cap."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import date, datetime, timedelta

from pydantic import BaseModel

from agentd.durable import Batch, Engine
from agentd.llm import prices
from agentd.llm.base import Blocked, Usage
from agentd.llm.store import CAPPED, DAYS_KEPT, TOTAL, SpendingStore
from agentd.storage.config import Settings

UNATTENDED_SHARE = 0.8
DOLLAR_FIGURES = ("dollars", "estimated")
DIMENSIONS = ("cause", "conversation", "goal", "function", "model")


class Payer(BaseModel, frozen=True):
    """On whose behalf a model is called."""

    cause: str = "chat"
    conversation: str | None = None
    goal: str | None = None
    function: str | None = None
    attended: bool = False  # the owner is waiting for the answer
    own_budget: bool = False  # the owner stated a budget for it, on top of the daily cap


@dataclass
class Spent:
    calls: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    unpriced: int = 0  # tokens of hosted models with no known price
    dollars: float = 0
    estimated: float = 0  # the part of `dollars` that was estimated for the unpriced tokens

    @classmethod
    def parse(cls, figures: Mapping[str, str]) -> "Spent":
        spent = cls()
        for figure, amount in figures.items():
            spent.add(figure, amount)
        return spent

    @property
    def tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    @property
    def cache_hit_rate(self) -> float:
        return self.cache_read / max(self.tokens - self.output, 1)

    def cost(self, decimals: int = 4) -> str:
        """The dollars, as they are shown."""
        estimated = f" (${self.estimated:.{decimals}f} of it estimated)" if self.estimated else ""
        return f"${self.dollars:.{decimals}f}{estimated}"

    def add(self, figure: str, amount: str) -> None:
        setattr(self, figure, getattr(self, figure) + (float(amount) if figure in DOLLAR_FIGURES else int(amount)))


FIGURES = list(asdict(Spent()))


class Capped(Blocked):
    """The daily cap is reached."""


class Spending:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.store = SpendingStore(engine)
        self.settings = settings

    def today(self) -> date:
        return datetime.now(self.settings.zone).date()

    def record(self, payer: Payer, model: str, usage: Usage) -> None:
        """Stored at once, not with the step's checkpoint: the provider charges even if the step is then discarded."""
        spent = Spent(1, usage.input, usage.cache_read, usage.cache_write, usage.output)
        if (price := prices.dollars(model, usage)) is None:
            spent.unpriced = usage.total
            price = spent.estimated = prices.estimate(usage, self.settings.budget.estimated_price)
        spent.dollars = float(price)
        names = {**payer.model_dump(), "model": model}
        accounts = [TOTAL, *(f"{dimension} {names[dimension]}" for dimension in DIMENSIONS if names[dimension])]
        if not payer.own_budget:
            accounts.append(CAPPED)
        figures = {figure: amount for figure, amount in vars(spent).items() if amount}
        self.store.add(self.today(), accounts, payer.goal, figures)

    def by(self, dimension: str, days: int = 1) -> dict[str, Spent]:
        """What was spent over the last days, by one of `DIMENSIONS`, or by `day`."""
        if dimension == "day":
            return {str(day): Spent.parse(self.store.day_total(day, FIGURES)) for day in self._dates(days)}
        return self._breakdown(self._dates(days), dimension)

    def daily(self, dimension: str, days: int) -> dict[date, dict[str, Spent]]:
        """Like `by`, for each day separately."""
        return {day: self._breakdown([day], dimension) for day in self._dates(days)}

    def on_goal(self, goal: str) -> Spent:
        return Spent.parse(self.store.goal_total(goal, FIGURES))

    def _dates(self, days: int) -> list[date]:
        return [self.today() - timedelta(days=ago) for ago in reversed(range(min(days, DAYS_KEPT)))]

    def _breakdown(self, days: Iterable[date], dimension: str) -> dict[str, Spent]:
        totals: defaultdict[str, Spent] = defaultdict(Spent)
        for day in days:
            for name, figure, amount in self.store.breakdown(day, dimension):
                totals[name].add(figure, amount)
        return dict(totals)

    def against_cap(self) -> tuple[float, float, float, float]:
        """Today's dollars and their cap, then today's unpriced tokens and their cap."""
        dollars, dollar_cap, tokens, token_cap = self.store.against_cap(self.today())
        budget = self.settings.budget
        return (
            float(dollars or 0),
            float(dollar_cap or budget.daily_dollars),
            float(tokens or 0),
            float(token_cap or budget.daily_tokens),
        )

    def set_cap(self, tx: Batch, figure: str, amount: float) -> None:
        """Change today's cap on `dollars` or on `unpriced` tokens."""
        self.store.set_cap(tx, self.today(), figure, amount)

    def check(self, payer: Payer, model: str) -> None:
        if payer.own_budget or prices.is_free(model):
            return
        dollars, dollar_cap, tokens, token_cap = self.against_cap()
        share = 1 if payer.attended else UNATTENDED_SHARE
        if dollars >= dollar_cap * share:
            cap, more = f"${dollar_cap:g}", f"${max(dollar_cap * 2, 1):g}"
        elif tokens and tokens >= token_cap * share:
            cap, more = f"{token_cap:,.0f} tokens", f"{token_cap * 2 / 1e6:g}M"
        else:
            return
        reached = "Spending has reached" if payer.attended else "Background work has used its four fifths of"
        raise Capped(f"{reached} the cap of {cap} for {self.today()}. Raise it with /budget {more}.")


def sum_spent(parts: Iterable[Spent]) -> Spent:
    return Spent(*map(sum, zip(*(vars(part).values() for part in parts), strict=True)))
