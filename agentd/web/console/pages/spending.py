import math
from collections.abc import Mapping
from typing import Any

from agentd.errors import UserError
from agentd.llm.spending import DIMENSIONS, Spending, Spent, sum_spent
from agentd.llm.store import DAYS_KEPT
from agentd.web.console.site import Site, parsed

COLOURS = 6  # the last is shared by all that remain
ROWS = 50
MIN_STEP = {"dollars": 0.0001, "tokens": 1}  # between the chart's lines


def add(site: Site) -> None:
    spending = site.app.models.spending

    @site.page("/spending", "spending.html", "Spending")
    def page(days: str = "", by: str = "cause") -> dict[str, Any]:
        if by not in DIMENSIONS:
            raise UserError(f"`by` must be one of: {', '.join(DIMENSIONS)}.")
        span = parsed(days, "days", most=DAYS_KEPT) or 30
        daily = spending.daily("cause", span)
        causes = {
            cause: sum_spent(day[cause] for day in daily.values() if cause in day)
            for cause in set().union(*daily.values())
        }
        total = sum_spent(causes.values())
        # Local models cost nothing, so they are charted in tokens.
        figure = "dollars" if total.dollars else "tokens"
        colours = {cause: min(rank, COLOURS - 1) for rank, cause in enumerate(_ranked(causes, figure))}
        sums = {day: sum_spent(spent.values()) for day, spent in daily.items()}
        rows = causes if by == "cause" else spending.by(by, span)
        return {
            "days": span,
            "by": by,
            "dimensions": DIMENSIONS,
            "total": total,
            "today": today(spending),
            "figure": figure,
            "colours": colours,
            "daily": daily,
            "sums": sums,
            "top": top_of(max(getattr(spent, figure) for spent in sums.values()), figure),
            "rows": [(name, rows[name]) for name in _ranked(rows, figure)[:ROWS]],
        }


def today(spending: Spending) -> dict[str, Any]:
    """All of today's cost. The cap counts only a part of it, since a goal's own budget comes on top."""
    causes = spending.by("cause")
    total, (capped, cap, _, _) = sum_spent(causes.values()), spending.against_cap()
    ranked = _ranked(causes, "dollars" if total.dollars else "tokens")
    return {"total": total, "causes": [(name, causes[name]) for name in ranked], "capped": capped, "cap": cap}


def _ranked(totals: Mapping[str, Spent], figure: str) -> list[str]:
    return sorted(totals, key=lambda name: (-getattr(totals[name], figure), name))


def top_of(amount: float, figure: str) -> float:
    """A top for the chart's axis whose quarters are written exactly."""
    if figure == "dollars" and 0.008 < amount < 0.04:  # from a cent on, only whole cents are written
        return 0.04
    unit = 10.0 ** math.floor(math.log10(max(amount / 4, MIN_STEP[figure])))
    return next(4 * step * unit for step in (1, 2, 3, 5, 10) if 4 * step * unit >= amount)
