"""Acts on each change of a goal: ends the work that it makes stale, starts what comes next, and tells the owner."""

from agentd.durable import Batch, Context, Kind, Run
from agentd.goals import protection, wording
from agentd.goals.models import ENDED, RUNNING, WORKING, Change, Goal, apply
from agentd.goals.store import GoalStore
from agentd.loop.core import Core
from agentd.loop.models import TURN, Button, report_id, work_of
from agentd.loop.scope import Scope

REVIEW = Kind("goal-review", quiet=True)
WAIT = Kind("goal-wait", quiet=True)
LISTEN = Kind("goal-listen", quiet=True)
PROGRESS_EVERY = 1800


def steer(core: Core, ctx: Context) -> None:
    ctx.step("steer", _steer, core, ctx, ctx.input)


def _steer(core: Core, ctx: Context, conversation: str) -> list[str]:
    goals = core.part(GoalStore)
    goal, changes = goals.load(conversation)
    for change in changes:
        before, goal = goal, apply(goal, change)
        if before and goal and (before.id, before.move) == (goal.id, goal.move):
            continue
        if before:
            _leave(core, ctx.tx, before, goal, change)
        if goal:
            _enter(core, ctx.tx, goal, change)
    goals.fold(ctx.tx, conversation, goal, len(changes))
    return [change.name for change in changes]


def _leave(core: Core, tx: Batch, old: Goal, new: Goal | None, change: Change) -> None:
    tx.cancel(_run_id(old))
    if old.claim and old.claim.listener and change.name not in ("end", "wait"):
        tx.cancel(old.claim.listener)
    # A turn that made the change goes on to its own end.
    is_from_outside = change.name in ("pause", "edit", "resume", "clear") and change.fields.get("by") != old.turn
    if is_from_outside and old.turn and (turn := core.engine.get(old.turn)) and not turn.finished:
        tx.cancel(turn.id)
        core.feed.add(tx, old.conversation, "done", run=turn.id, route=old.route, status="cancelled", text="")
    if not new or new.status not in RUNNING:
        for job in jobs_of(core, old):
            tx.cancel(report_id(job.id))
            tx.cancel(job.id)
    if not new or new.status in ENDED:
        core.policy.grants.end(tx, f"goal:{old.id}")
    if old.baseline and (not new or new.baseline != old.baseline):
        protection.forget(core, tx, old)


def _enter(core: Core, tx: Batch, goal: Goal, change: Change) -> None:
    if change.name == "end":
        start(tx, goal, REVIEW, {"goal": goal, "findings": change.fields["findings"]}, _run_id(goal))
    elif goal.status == "active" and change.name != "begin":
        go_on(core, tx, goal)
    elif goal.status == "waiting":
        start(tx, goal, WAIT, {"goal": goal}, _run_id(goal))
    elif goal.status == "budget_limited" and not core.part(GoalStore).is_spent(goal):
        core.part(GoalStore).post(tx, goal, "resume", goal.move, wrap_up=None)  # it was raised during the wrap-up
    elif goal.status in ENDED:
        buttons = [Button(label="Resume", command="/goal resume")] * (goal.status == "blocked")
        text = wording.report(core, goal)
        core.chats.say(tx, goal.conversation, text, goal.route, outside=goal.exposed, buttons=buttons)
        core.chats.mention(tx, goal.conversation, f"This report was sent to the owner:\n{text}", goal.exposed)
        told = goal.model_dump(include={"id", "conversation", "objective", "status", "reason"})
        tx.emit("goal.ended", {**told, "outside": goal.exposed})
    if change.name == "continue" and _period(goal.seconds) > _period(goal.reported):
        core.chats.say(tx, goal.conversation, f"Still working on the goal. {wording.progress(core, goal)}", goal.route)
        core.part(GoalStore).post(tx, goal, "note", reported=goal.seconds)


def _period(seconds: float) -> int:
    """Progress is reported after half an hour of work, then at ever longer intervals."""
    return int(seconds // PROGRESS_EVERY).bit_length()


def go_on(core: Core, tx: Batch, goal: Goal) -> None:
    core.chats.start_turn(tx, goal.conversation, [], goal.route, tag=[goal.id, goal.move])


def start(tx: Batch, goal: Goal, kind: Kind, input: object, id: str | None = None) -> str:
    """A run that /stop reaches, and that no turn waits behind."""
    name = goal.conversation
    return tx.spawn(kind, input, id=id, group=work_of(name), conversation=name, subject=goal.id)


def _run_id(goal: Goal) -> str:
    return f"goal-{goal.id}-{goal.move}"


def scope_of(goal: Goal, base: Scope) -> Scope:
    """With what the owner gave to the goal."""
    return base.but(goal=goal.id, folder=goal.dir, hosts=goal.network, own_budget=goal.budget.is_own)


def jobs_of(core: Core, goal: Goal) -> list[Run]:
    """Its commands and sub-agents that are still running."""
    return [run for run in core.chats.jobs(goal.conversation) if run.input["scope"]["goal"] == goal.id]


def wait(core: Core, ctx: Context) -> None:
    """A message from the owner, or the end of a job, starts a turn by itself, which cancels this run."""
    goal = Goal.model_validate(ctx.input["goal"])
    claim, until = goal.claim, goal.wake_at or 0
    news, check_ins = "The wait is over: its time is up.", goal.check_ins
    if claim and claim.listener and (heard := ctx.join(claim.listener, until)) and heard.result:
        news = f"The wait is over: the event {claim.event} has happened."
    else:
        ctx.sleep_until(until)
        if not claim or until != claim.until:
            news = "Background work is still running. Look at it with `job`, and stop what is stuck or not needed."
            check_ins += 1
    ctx.step(
        "wake", lambda: core.part(GoalStore).post(ctx.tx, goal, "continue", goal.move, news=news, check_ins=check_ins)
    )


def listen(ctx: Context) -> bool:
    """Started as soon as the worker asks, so that an event before the end of its turn is not missed."""
    ctx.wait(ctx.input["event"], ctx.input["until"])
    return bool(ctx.step("heard", lambda: not ctx.has_passed(ctx.input["until"])))


def aborted(core: Core, run: Run, reason: str | None, tx: Batch) -> None:
    """A turn, a review or a wait failed, or was cancelled by its id."""
    goals = core.part(GoalStore)
    goal = goals.get(str(run.conversation))
    if not goal:
        return
    if run.id in (goal.turn, _run_id(goal)) or (run.kind == TURN.name and run.input["tag"] == [goal.id, goal.move]):
        name = "block" if reason else "pause"
        goals.post(tx, goal, name, goal.move, by=run.id, reason=reason or "Its work was cancelled.")
    elif goal.status in WORKING and not core.engine.get(_run_id(goal)):
        go_on(core, tx, goal)  # this turn may have superseded the goal's own
