"""What needs the owner, what happened while they were away and what it cost; and the changes that can be undone."""

from typing import Any

from agentd.durable import Run
from agentd.loop.models import TURN
from agentd.service.app import App
from agentd.service.runs import Row
from agentd.web.console.pages.functions import is_troubled
from agentd.web.console.pages.spending import today
from agentd.web.console.site import Done, Site
from agentd.workbench.undo.models import Report, TurnSummary
from agentd.workbench.undo.service import UndoService

SHOWN = 8  # of each list on the overview
RUNS_READ = 40  # of each kind
CHANGES, FILES = 50, 20  # on a page, and for each turn
MIN_PERIOD = 86400
STUCK = ("blocked", "budget_limited", "usage_limited")


def add(site: Site) -> None:
    app = site.app
    site.templates.filters["shortened"] = lambda path: path.removeprefix(f"{app.home.workspace}/")

    @site.page("/overview", "overview.html", "Overview")
    def overview() -> dict[str, Any]:
        since, goals = _away_since(app), app.goals.store.all()
        listed_above = set(app.functions.problems())
        return {
            "since": since,
            "shown": SHOWN,
            "held": app.engine.counts()["held"],
            "stuck": [goal for goal in goals if goal.status in STUCK],
            "troubled": list(filter(is_troubled, app.functions.list())),
            "problems": [text for text in app.features.problems() if text not in listed_above],
            "ended": [goal for goal in goals if goal.status in ("complete", "failed") and goal.changed >= since],
            "happened": _happened(app, since),
            "today": today(app.models.spending),
            "changes": changes_of(app.undo, 3),
        }

    @site.page("/changes", "changes.html", "Overview")
    def changes() -> dict[str, Any]:
        return {"changes": changes_of(app.undo, CHANGES)}

    @site.action("/changes/undo")
    def undo(id: str, everything: str = "") -> Done:
        report = app.undo.undo(id, everything=bool(everything))
        counts = {
            "restored": report.restored,
            "removed": report.removed,
            "taken back": report.actions,
            "left alone": report.left | report.held,
        }
        said = ", ".join(f"{len(items):,} {what}" for what, items in counts.items() if items)
        return Done(f"{said}." if said else "There was nothing to change.")


def changes_of(undo: UndoService, limit: int, id: str | None = None) -> list[tuple[TurnSummary, Report | None]]:
    """Turns that changed something, each with the report of its undo. An undo is shown with the turn that it undid."""
    if not undo.store.path.exists():
        return []
    turns = [turn for turn in undo.turns(limit=limit * 2, files=FILES, id=id) if not turn.undoes][:limit]
    return [(turn, undo.report(turn.undone_by) if turn.undone_by else None) for turn in turns]


def _away_since(app: App) -> float:
    """A day ago, or when the owner last wrote if that was earlier. Their message's turn has no cause."""
    turns = app.engine.runs(RUNS_READ, kind=TURN.name)
    wrote = next((turn.created for turn in turns if not turn.cause), turns[-1].created if turns else float("inf"))
    return min(wrote, app.engine.now() - MIN_PERIOD)


def _happened(app: App, since: float) -> list[tuple[Row, str]]:
    """The latest of each piece of work that ran unasked or failed, with a tally of its runs. Failures come first."""
    groups: dict[tuple[str, str | None], list[Run]] = {}
    is_cut = {}
    for kind in app.runs.kinds():
        runs = [run for run in app.engine.runs(RUNS_READ, kind=kind) if run.created >= since]
        is_cut[kind] = len(runs) == RUNS_READ
        for run in runs:
            if kind != TURN.name or run.cause or run.status == "failed":
                groups.setdefault((kind, run.subject or run.conversation), []).append(run)
    ranked = sorted(groups.values(), key=lambda runs: (runs[0].status != "failed", -runs[0].created))
    rows = ((app.runs.row(runs[0]), _tally(runs, is_cut[runs[0].kind])) for runs in ranked[:SHOWN])
    return [(row, tally) for row, tally in rows if not row.is_internal]


def _tally(runs: list[Run], is_cut: bool) -> str:
    failed = sum(run.status == "failed" for run in runs)
    if len(runs) == 1:
        return ""
    return f"{len(runs)}{'+' * is_cut} runs" + (f", {failed} failed" if failed else "")
