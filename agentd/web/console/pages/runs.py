from collections.abc import Sequence
from typing import Any

from starlette.exceptions import HTTPException

from agentd.durable import Run
from agentd.durable.records import STATUSES
from agentd.loop.models import TURN
from agentd.loop.store.feed import Event, position
from agentd.service.app import App
from agentd.sidecar.models import FUNCTION
from agentd.web.console import timeline
from agentd.web.console.site import Done, Site, parsed

RUNS, CHILDREN, STEPS = 50, 20, 100  # on a page


def add(site: Site) -> None:
    app, engine = site.app, site.app.engine
    site.templates.filters |= {"about": timeline.about, "gist": timeline.gist}

    @site.page("/runs", "runs.html", "Runs")
    def runs(
        kind: str = "",
        status: str = "",
        conversation: str = "",
        subject: str = "",
        cause: str = "",
        until: str = "",
        skip: str = "",
    ) -> dict[str, Any]:
        filters = {"kind": kind, "status": status, "conversation": conversation, "subject": subject, "cause": cause}
        latest, skipped = parsed(until, "until", float) or float("inf"), parsed(skip, "skip", most=100_000)
        found = engine.runs(RUNS + 1, skipped, latest, **{name: value or None for name, value in filters.items()})
        return {
            "runs": found[:RUNS],
            "filters": filters,
            "older": _older(found, latest, skipped) if len(found) > RUNS else None,
            "is_first": not until,
            "kinds": sorted(app.features.handlers),
            "counts": engine.counts(),
            "statuses": STATUSES,
            "names": app.chats.names(50),
        }

    @site.page("/run", "run.html", "Runs")
    def run(id: str, skip: str = "") -> dict[str, Any]:
        if not (run := engine.get(id)):
            raise HTTPException(404, "That run is not on record. Finished runs expire.")
        skipped, steps = parsed(skip, "skip"), engine.steps(id)
        moments = [(step, timeline.moment(run, step)) for step in steps[skipped : skipped + STEPS]]
        children = engine.runs(CHILDREN + 1, cause=id)
        return {
            "run": run,
            "report": app.functions.report(run) if run.kind == FUNCTION.name else None,
            "message": _message_behind(app, run),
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
        engine.cancel(id)
        return Done("Cancelled.")

    @site.action("/run/retry")
    def retry(id: str) -> Done:
        engine.retry(id)
        return Done("It goes on from its last finished step.")


def _older(found: Sequence[Run], latest: float, skipped: int) -> dict[str, float]:
    """Where the next page starts. Runs that were created together share their time."""
    until = found[-1].created
    return {"until": until, "skip": sum(run.created == until for run in found[:-1]) + skipped * (until == latest)}


def _message_behind(app: App, run: Run) -> Event | None:
    """A person's message is stored in the same moment as its turn, which the message's cursor shows."""
    if run.kind != TURN.name or run.cause:
        return None
    written = (message for message in app.feed.messages(str(run.conversation)) if message["role"] == "user")
    near = [
        (gap, message) for message in written if (gap := abs(position(message["cursor"])[0] - run.created * 1000)) < 5
    ]
    return min(near, key=lambda pair: pair[0])[1] if near else None
