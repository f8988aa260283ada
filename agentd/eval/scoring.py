"""Puts each case to a model, with the real prompt and tools, and counts what it chose. No tool is run."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from multiprocessing.pool import ThreadPool
from typing import Any

from agentd.eval.cases import ACTIONS, ERROR, Case, present
from agentd.goals.budget import Budget
from agentd.goals.models import Goal
from agentd.llm.base import Blocked, Overflow, Rejected, Unavailable
from agentd.llm.entries import Reply, Request, UserEntry
from agentd.llm.spending import Payer, Spent
from agentd.loop.acting import describe
from agentd.loop.epochs import time_note
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.service.app import App

PAYER = Payer(cause="eval", attended=True)
TRIES = 3
MAX_ERRORS = 0.1  # beyond this share, too little was measured to pass


@dataclass(frozen=True)
class Trial:
    ask: str
    expected: str
    chosen: str
    detail: str  # the calls, the answer or the error


@dataclass(frozen=True)
class Report:
    model: str
    trials: list[Trial]
    spent: Spent
    pass_mark: float

    @property
    def right(self) -> int:
        return sum(trial.chosen == trial.expected for trial in self.trials)

    @property
    def errors(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.chosen == ERROR]

    @property
    def answered(self) -> int:
        return len(self.trials) - len(self.errors)

    @property
    def score(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def failure(self) -> str | None:
        """Why it did not pass."""
        if self.score is None or len(self.errors) > MAX_ERRORS * len(self.trials):
            return f"{len(self.errors)} of {len(self.trials)} calls ended in an error: {self.errors[-1].detail}"
        if self.score < self.pass_mark:
            return f"The score of {self.score:.1%} is below the pass mark of {self.pass_mark:.1%}."
        return None

    @property
    def confusion(self) -> dict[str, Counter[str]]:
        """For each expected action, how often each was chosen."""
        rows = {action: Counter(each.chosen for each in self.trials if each.expected == action) for action in ACTIONS}
        return {action: chosen for action, chosen in rows.items() if chosen}

    def data(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "score": self.score,
            "pass_mark": self.pass_mark,
            "passed": not self.failure,
            "right": self.right,
            "wrong": self.answered - self.right,
            "errors": len(self.errors),
            "confusion": self.confusion,
            "cost": asdict(self.spent),
            "trials": [asdict(trial) for trial in self.trials],
        }


def evaluate(
    app: App,
    cases: Sequence[Case],
    model: str,
    pass_mark: float,
    parallel: int,
    max_tokens: int,
    progress: Callable[[], object],
) -> Report:
    epoch = app.epochs.fresh(Scope(chat="eval", conversation="eval", sender="owner"))
    zone, spending = app.settings.timezone, app.models.spending

    def attempt(case: Case) -> Trial:
        said = UserEntry(
            text=case.ask, origin="owner", sender="owner", notes=f"<notes>{time_note(present(zone))}</notes>"
        )
        entries = [*_interrupted_goal(app, case.goal), said] if case.goal else [said]
        try:
            reply = _call(app, model, Request(epoch.system, entries, epoch.tools, "5m", max_tokens))
        except (Blocked, Unavailable, Overflow, Rejected) as error:
            return Trial(case.ask, case.expect, ERROR, app.secrets.redact(str(error)))
        finally:
            progress()
        detail = "; ".join(describe(call, 500) for call in reply.calls) or clip(reply.text, 500)
        return Trial(case.ask, case.expect, case.choice_in(reply, zone), detail)

    first_day, before = spending.today(), spending.by("cause").get(PAYER.cause, Spent())
    # The first goes alone, so that the others find the prompt in the cache.
    trials = [attempt(cases[0])]
    # Unlike an executor, this pool does not make Ctrl-C wait for the calls in flight.
    with ThreadPool(parallel) as pool:
        trials += pool.imap(attempt, cases[1:])
    after = spending.by("cause", (spending.today() - first_day).days + 1).get(PAYER.cause, Spent())
    spent = Spent(**{figure: amount - getattr(before, figure) for figure, amount in asdict(after).items()})
    return Report(model, trials, spent, pass_mark)


def _interrupted_goal(app: App, objective: str) -> list[UserEntry]:
    """What a running goal puts before the owner's message. The goal is not stored."""
    budget = Budget(dollars=app.settings.budget.goal_dollars)
    goal = Goal(id="eval", conversation="eval", objective=objective, budget=budget, changed=time.time())
    wording = app.goals.wording
    return [UserEntry(kind="briefing", text=wording.briefing(goal)), UserEntry(text=wording.interruption(goal))]


def _call(app: App, model: str, request: Request) -> Reply:
    for tries in range(1, TRIES):
        try:
            return app.models.call(model, request, PAYER)
        except Unavailable as outage:
            time.sleep(tries if outage.retry_after is None else min(outage.retry_after, 60))
    return app.models.call(model, request, PAYER)
