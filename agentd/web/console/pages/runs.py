from collections.abc import Sequence
from typing import Any

from starlette.exceptions import HTTPException

from agentd.durable import Run
from agentd.durable.records import STATUSES
from agentd.sidecar.models import FUNCTION
from agentd.web.console import timeline
from agentd.web.console.pages.overview import changes_of
from agentd.web.console.site import Done, Site, parsed

RUNS, CHILDREN, STEPS = 50, 20, 100  # on a page


def add(site: Site) -> None:
    app, engine, service = site.app, site.app.engine, site.app.runs
    site.templates.filters |= {"gist": timeline.gist}

    @site.page("/runs", "runs.html", "Runs")
    def runs(
        kind: str = "",
        status: str = "",
        conversation: str = "",
        subject: str = "",
        cause: str = "",
        internal: str = "",
        until: str = "",
        skip: str = "",
    ) -> dict[str, Any]:
        filters = {"kind": kind, "status": status, "conversation": conversation, "subject": subject, "cause": cause}
        latest, skipped = parsed(until, "until", float) or float("inf"), parsed(skip, "skip", most=100_000)
        given = {name: value or None for name, value in filters.items()}
        found = service.newest(RUNS + 1, skipped, latest, bool(internal), **given)
        shows_internal = service.shows_internal(bool(internal), **given)
        return {
            "rows": [row for row in found[:RUNS] if shows_internal or not row.is_internal],
            "filters": filters | {"internal": internal},
            "older": _older([row.run for row in found], latest, skipped) if len(found) > RUNS else None,
            "is_first": not until,
            "kinds": service.kinds(),
            "is_filtered": any(filters.values()),
            "statuses": STATUSES,
            "names": app.chats.names(50),
        }

    @site.page("/run", "run.html", "Runs")
    def run(id: str, skip: str = "") -> dict[str, Any]:
        if not (run := engine.get(id)):
            raise HTTPException(404, "That run is not on record. Finished runs expire.")
        skipped, steps = parsed(skip, "skip"), engine.steps(id)
        moments = [(step, timeline.moment(run, step)) for step in steps[skipped : skipped + STEPS]]
        children, cause = service.newest(CHILDREN + 1, cause=id), engine.get(run.cause or "")
        return {
            "run": run,
            "report": app.functions.report(run) if run.kind == FUNCTION.name else None,
            "live": app.functions.get(run.subject or "") if run.kind == FUNCTION.name else None,
            "row": service.row(run),
            "cause": cause and service.row(cause),
            "wait": service.wait(run),
            "retry": service.retry_action(run),
            "cancel": service.cancel_action(run),
            "changes": changes_of(app.undo, 1, id),
            "moments": moments,
            "steps": len(steps),
            "skipped": skipped,
            "page": STEPS,
            "tokens": sum(timeline.tokens(step) for step in steps),
            "retries": timeline.retries(run, steps),
            "took": (run.finished or engine.now()) - run.created,
            "children": children[:CHILDREN],
            "has_more": len(children) > CHILDREN,
        }

    @site.action("/run/cancel")
    def cancel(id: str) -> Done:
        return Done(service.cancel(id))

    @site.action("/run/retry")
    def retry(id: str) -> Done:
        return Done(service.retry(id))


def _older(found: Sequence[Run], latest: float, skipped: int) -> dict[str, float]:
    """Where the next page starts. Runs that were created together share their time."""
    until = found[-1].created
    return {"until": until, "skip": sum(run.created == until for run in found[:-1]) + skipped * (until == latest)}
