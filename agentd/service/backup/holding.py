"""After a restore or lost writes: what may have acted waits for the owner, and keeps nothing else waiting."""

from collections.abc import Callable

from agentd.durable import Batch, Engine, Run
from agentd.durable.runner import Runner
from agentd.durable.schedules import SLOT
from agentd.loop.models import TURN
from agentd.reminders.models import REMINDER
from agentd.service.app import App
from agentd.sidecar.models import FUNCTION

NOTICE = (
    "agentd was restored from a backup. Work that was under way then, or has fallen due since, may already have been"
    " done, so it is held ({count} in all). `agentd held` lists it, to release or drop."
)
IN_CHAT = "A turn here is held, since it may already have acted. Write anything to go on, or /stop to drop it."


def hold_restored(app: App) -> list[Run]:
    """Hold what may have acted since the backup was taken, and tell the owner."""
    if held := hold(app, _in_doubt):
        with app.engine.batch() as tx:
            app.chats.notify(tx, None, NOTICE.format(count=len(held)))
    return held


def hold(app: App, in_doubt: Callable[[Engine], list[Run]]) -> list[Run]:
    """Hold the runs that `in_doubt` finds, and return all that are held."""
    engine, runner = app.engine, Runner(app.engine, "restore", lease=60)
    # A slot only starts its work and its successor. So the schedule goes on, and the work is what is held.
    for slot in (run for run in in_doubt(engine) if run.kind == SLOT.name):
        with engine.batch() as tx:
            tx.hold(slot.id)
            tx.retry(slot.id)
        runner.execute(slot.id)
    for run in (run for run in in_doubt(engine) if run.kind != SLOT.name):
        with engine.batch() as tx:
            _hold_run(tx, run)
    if held := engine.runs(engine.counts()["held"], status="held"):
        with engine.batch() as tx:
            for conversation in {str(run.conversation) for run in held if run.kind == TURN.name}:
                if app.chats.get(conversation).private:
                    app.chats.say(tx, conversation, IN_CHAT)
    return held


def live_runs(engine: Engine) -> list[Run]:
    counts = engine.counts()
    return [run for status in ("running", "queued", "waiting") for run in engine.runs(counts[status], status=status)]


def _in_doubt(engine: Engine) -> list[Run]:
    """All live runs but those that are asleep until later. One that waits with an error is between two attempts."""
    due = engine.due_by(engine.now())
    return [run for run in live_runs(engine) if run.status != "waiting" or run.error or run.id in due]


def _hold_run(tx: Batch, run: Run) -> None:
    """Releasing a run puts it back in its line and its group."""
    tx.hold(run.id)
    # A turn keeps its place, since a conversation cannot go on around it. The owner's next message supersedes it.
    if run.kind != TURN.name:
        tx.leave_line(run.id)
    # Otherwise every later run of its schedule would be skipped for overlapping this one.
    if run.kind in (REMINDER.name, FUNCTION.name):
        tx.leave_group(run.id)
