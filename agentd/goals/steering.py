"""Acts on each change of a goal: ends the work that it makes stale, starts what comes next, and tells the owner."""

from typing import Any

from agentd.durable import Batch, Context, Kind, Run
from agentd.durable.events import GOAL_ENDED
from agentd.durable.records import Input
from agentd.goals.models import (
    ENDED,
    REVIEW,
    RUNNING,
    WAIT,
    WORKING,
    Change,
    Goal,
    ListenInput,
    ReviewInput,
    WaitInput,
    apply,
)
from agentd.goals.service import RESUME, GoalService
from agentd.loop.models import JOB, TURN, report_id, work_of
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.loop.store.feed import Feed
from agentd.safety.access import MAX_TITLE_LENGTH, Job
from agentd.safety.policy import Policy

FIRST_PROGRESS_SECONDS = 1800


class Steering:
    def __init__(self, goals: GoalService, feed: Feed, policy: Policy) -> None:
        self.store = goals.store
        self.wording = goals.wording
        self.protection = goals.protection
        self.chats = goals.chats
        self.engine = goals.store.engine
        self.feed = feed
        self.policy = policy

    def steer(self, ctx: Context, conversation: str) -> None:
        ctx.step("steer", self._apply_changes, ctx, conversation)

    def _apply_changes(self, ctx: Context, conversation: str) -> list[str]:
        goal, changes = self.store.load(conversation)
        for change in changes:
            before, goal = goal, apply(goal, change)
            if before and goal and (before.id, before.move) == (goal.id, goal.move):
                continue
            if before:
                self._end_stale_work(ctx.tx, before, goal, change)
            if goal:
                self._start_next_work(ctx.tx, goal, change)
        self.store.save(ctx.tx, conversation, goal, len(changes))
        return [change.name for change in changes]

    def _end_stale_work(self, tx: Batch, old: Goal, new: Goal | None, change: Change) -> None:
        tx.cancel(_run_id(old))
        if old.claim and old.claim.listener and change.name not in ("end", "wait"):
            tx.cancel(old.claim.listener)
        # A turn that made the change itself is left to finish.
        if old.turn and change.name in ("pause", "edit", "resume", "clear") and change.fields.get("by") != old.turn:
            turn = self.engine.get(old.turn)
            if turn and not turn.finished:
                tx.cancel(turn.id)
                self.feed.add(tx, old.conversation, "done", run=turn.id, route=old.route, status="cancelled", text="")
        if not new or new.status not in RUNNING:
            for job in jobs_of(self.chats, old):
                tx.cancel(report_id(job.id))
                tx.cancel(job.id)
        # A goal that is blocked or out of budget can be resumed, so it keeps its grants.
        if not new or new.id != old.id or new.status in ("complete", "failed"):
            self.policy.grants.end(tx, f"goal:{old.id}")
        if old.baseline and (not new or new.baseline != old.baseline):
            self.protection.forget(tx, old)

    def _start_next_work(self, tx: Batch, goal: Goal, change: Change) -> None:
        if change.name == "end":
            spawn_for(tx, goal, REVIEW, ReviewInput(goal=goal, findings=change.fields["findings"]), _run_id(goal))
        elif goal.status == "active" and change.name != "begin":
            self.start_turn(tx, goal)
        elif goal.status == "waiting":
            spawn_for(tx, goal, WAIT, WaitInput(goal=goal), _run_id(goal))
        elif goal.status == "budget_limited" and not self.store.is_spent(goal):
            self.store.post(tx, goal, "resume", goal.move, wrap_up=None)  # the budget was raised during the wrap-up
        elif goal.status in ENDED:
            self._report_end(tx, goal)
        if change.name == "continue" and _period(goal.seconds) > _period(goal.reported):
            text = f"Still working on the goal. {self.wording.progress(goal)}"
            self.chats.say(tx, goal.conversation, text, goal.route)
            self.store.post(tx, goal, "note", reported=goal.seconds)

    def _report_end(self, tx: Batch, goal: Goal) -> None:
        buttons = [RESUME] if goal.status == "blocked" else []
        text = self.wording.report(goal)
        self.chats.say(tx, goal.conversation, text, goal.route, outside=goal.exposed, buttons=buttons)
        self.chats.mention(tx, goal.conversation, f"This report was sent to the owner:\n{text}", goal.exposed)
        data = goal.model_dump(include={"id", "conversation", "objective", "status", "reason"})
        tx.emit(GOAL_ENDED, {**data, "outside": goal.exposed})

    def start_turn(self, tx: Batch, goal: Goal) -> None:
        self.chats.start_turn(tx, goal.conversation, [], goal.route, tag=[goal.id, goal.move])

    def wait(self, ctx: Context, input: WaitInput) -> None:
        """A message from the owner, or the end of a job, starts a turn by itself, which cancels this run."""
        goal = input.goal
        claim, until = goal.claim, goal.wake_at or 0
        news, check_ins = "The wait is over: its time is up.", goal.check_ins
        listener = ctx.join(claim.listener, until) if claim and claim.listener else None
        if claim and listener and listener.result:
            news = f"The wait is over: the event {claim.event} has happened."
        else:
            ctx.sleep_until(until, is_date=bool(claim and claim.is_date and until == claim.until))
            if not claim or until != claim.until:
                news = "Background work is still running. Look at it with `job`, and stop what is stuck or not needed."
                check_ins += 1
        ctx.step("wake", lambda: self.store.post(ctx.tx, goal, "continue", goal.move, news=news, check_ins=check_ins))

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        """A turn, a review or a wait failed, or was cancelled by its id."""
        goal = self.store.get(str(run.conversation))
        if not goal:
            return
        is_next_turn = run.kind == TURN.name and TURN.input_of(run).tag == [goal.id, goal.move]
        if is_next_turn or run.id in (goal.turn, _run_id(goal)):
            name = "block" if reason else "pause"
            self.store.post(tx, goal, name, goal.move, by=run.id, reason=reason or "Its work was cancelled.")
        elif goal.status in WORKING and not self.engine.get(_run_id(goal)):
            self.start_turn(tx, goal)  # the aborted turn may have superseded the goal's own


def listen(ctx: Context, input: ListenInput) -> bool:
    """Started as soon as the worker asks, so that an event before the end of its turn is not missed."""
    ctx.wait(input.event, input.until)
    return bool(ctx.step("heard", lambda: not ctx.has_passed(input.until)))


def spawn_for(tx: Batch, goal: Goal, kind: Kind[Input, Any], input: Input, id: str | None = None) -> str:
    """Start a run that /stop cancels, and that does not hold up the conversation's turns."""
    name = goal.conversation
    return tx.spawn(kind, input, id=id, group=work_of(name), conversation=name, subject=goal.id)


def scope_of(goal: Goal, base: Scope) -> Scope:
    """`base`, with the folder, the hosts and the budget that the owner gave to the goal."""
    job = Job(kind="goal", id=goal.id, title=goal.objective[:MAX_TITLE_LENGTH])
    base = base.but(job=job, attended=base.sender == "owner")
    return base.but(goal=goal.id, folder=goal.dir, hosts=goal.network, own_budget=goal.budget.is_own)


def jobs_of(chats: Chats, goal: Goal) -> list[Run]:
    """Its commands and sub-agents that are still running."""
    return [run for run in chats.jobs(goal.conversation) if JOB.input_of(run).scope.goal == goal.id]


def _run_id(goal: Goal) -> str:
    """Of the review or the wait that belongs to the goal's present move."""
    return f"goal-{goal.id}-{goal.move}"


def _period(seconds: float) -> int:
    """Progress is reported after half an hour of work, then at ever longer intervals."""
    return int(seconds // FIRST_PROGRESS_SECONDS).bit_length()
