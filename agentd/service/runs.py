"""Runs as the owner knows them, and what may be done with each. The console and the command line both come here."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydantic import ValidationError

from agentd.durable import Run
from agentd.durable.schedules import SLOT
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.views import Action, RunView, refused

INTERNAL = "This run is internal. Cancel or retry the work that it belongs to."
SCHEDULE = "This run is a schedule's timer. Pause, resume or cancel with `agentd schedules` or `agentd functions`."
NEEDS_ATTENTION = ("failed", "held")  # statuses in which internal runs are listed too


@dataclass(frozen=True)
class Row:
    run: Run
    label: str
    about: str
    is_internal: bool  # it is shown inside the run that started it
    is_described: bool  # its kind has a view


@dataclass(frozen=True)
class Wait:
    reason: str
    until: float | None = None


class RunService:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.engine = core.engine

    def kinds(self) -> dict[str, str]:
        """The label of each kind that is listed."""
        return {view.kind.name: view.label for view in reversed(self.core.features.views) if view.listed}

    def newest(
        self, limit: int, skip: int = 0, until: float = float("inf"), internal: bool = False, **filters: str | None
    ) -> list[Row]:
        """As `Engine.runs`, but of the listed kinds, unless the caller asks for more."""
        if self.shows_internal(internal, **filters):
            runs = self.engine.runs(limit, skip, until, **filters)
        else:
            runs = self.engine.runs_of(self.kinds(), limit, skip, until, **filters)
        return [self.row(run) for run in runs]

    def shows_internal(self, internal: bool, **filters: str | None) -> bool:
        return bool(internal or filters.get("kind") or filters.get("cause") or filters.get("status") in NEEDS_ATTENTION)

    def row(self, run: Run) -> Row:
        view, about = self._view(run), ""
        with suppress(ValidationError):  # a run of a version that this agentd cannot read is still listed
            about = view.about(run) if view else ""
        return Row(run, view.label if view else run.kind, about, not (view and view.listed), bool(view))

    def wait(self, run: Run) -> Wait | None:
        """What a waiting run is waiting for."""
        if run.status != "waiting":
            return None
        children, due = self.engine.members(run.id), self.engine.due(run.id)
        asking = {request.run for request in self.core.policy.approvals.pending()}
        if asking & {each.id for each in (run, *children)}:
            return Wait("It is waiting for your approval")
        if run.error:
            return Wait("It tries again", due)
        if children:
            return Wait("It is waiting for work that it started")
        return Wait("It wakes", due) if due else Wait("It is waiting for an event or another run, with no time limit")

    def cancel_action(self, run: Run) -> Action:
        view = self._view(run)
        if run.finished and not self.engine.members(run.id):
            return refused(f"Run {run.id} has already ended as {run.status}.")
        if run.status != "held" and not view:
            return _internal(run)
        note = "The work that it left running stops." if run.finished else "It stops, with all that it started."
        own = view.cancel(run) if view and run.status != "held" else None
        return own or Action("Cancel", note, partial(self._cancel, run))

    def retry_action(self, run: Run) -> Action:
        if run.status == "held":
            return Action(
                "Release",
                "It may already have acted. It goes on from its last finished step.",
                partial(self._retry, run),
            )
        if run.status not in ("failed", "cancelled"):
            return refused(f"Run {run.id} is {run.status}. Only a failed, cancelled or held run can be retried.")
        if not (view := self._view(run)):
            return _internal(run)
        return view.retry(run) or Action("Retry", "It goes on from its last finished step.", partial(self._retry, run))

    def cancel(self, id: str) -> str:
        return _perform(self.cancel_action(self.engine.find(id)))

    def retry(self, id: str) -> str:
        return _perform(self.retry_action(self.engine.find(id)))

    def _cancel(self, run: Run) -> str:
        self.engine.cancel(run.id)
        return f"Cancelled {run.id}."

    def _retry(self, run: Run) -> str:
        self.engine.retry(run.id)
        return f"Retrying {run.id}."

    def _view(self, run: Run) -> RunView | None:
        of_kind = (view for view in reversed(self.core.features.views) if view.kind.name == run.kind)
        try:
            return next((view for view in of_kind if view.matches(run)), None)
        except ValidationError:
            return None


def _internal(run: Run) -> Action:
    return refused(SCHEDULE if run.kind == SLOT.name else INTERNAL)


def _perform(action: Action) -> str:
    if not action.do:
        raise UserError(action.note)
    return action.do()
