from dataclasses import asdict
from typing import Annotated, Literal

import typer

from agentd.cli.output import AsJson, say, table
from agentd.storage.home import Home

Dimension = Literal["day", "conversation", "goal", "function", "cause", "model"]


def register(cli: typer.Typer) -> None:
    cli.command()(usage)


def usage(
    by: Annotated[Dimension, typer.Option(case_sensitive=False, help="What each row stands for.")] = "day",
    days: Annotated[int, typer.Option(min=1, max=400, help="How many days back, today included.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Show what the models have cost."""
    from agentd.llm.spending import DOLLAR_FIGURES, sum_spent
    from agentd.service.build import connect

    spending = connect(Home.find()).models.spending
    totals = {name: spent for name, spent in spending.by(by, days).items() if spent.calls}
    names = list(totals) if by == "day" else sorted(totals, key=lambda name: -totals[name].dollars)
    rows = [{by: name, **asdict(totals[name])} for name in names]
    if as_json:
        table(rows, as_json)
        return
    rounded = [row | {figure: f"{row[figure]:.4f}" for figure in DOLLAR_FIGURES} for row in rows]
    table(rounded, empty="No model has been called.")
    dollars, cap, _, _ = spending.against_cap()
    say(f"\nIn all {sum_spent(totals.values()).cost(2)}. Today's cap: ${dollars:.2f} of ${cap:g} used.")
