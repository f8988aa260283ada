"""create_goal and update_goal."""

import time
from datetime import datetime
from functools import partial
from typing import Any, Literal

from pydantic import Field

from agentd.errors import UserError
from agentd.goals.decisions import DEADLINE, MAX_OBSTACLES
from agentd.goals.models import WORKING, Claim, Goal
from agentd.goals.service import GoalService
from agentd.goals.steering import LISTEN, jobs_of, start
from agentd.goals.store import GoalStore
from agentd.goals.terms import LONGEST
from agentd.loop.core import Core
from agentd.loop.scope import Scope, in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.sidecar.models import channel
from agentd.storage.config import parse_duration

MAX_WAIT = 30 * 86400


class CreateGoal(Arguments):
    """Only if the owner asks for a goal: work on it, turn after turn, until it is verified."""

    objective: str = Field(pattern=r"\S", max_length=LONGEST)


class UpdateGoal(Arguments):
    """Report on the goal, as its instructions say."""

    status: Literal["complete", "blocked", "waiting", "paused"]
    reason: str = ""
    until: str | None = Field(None, description="ISO 8601, or a duration such as 2h")
    event: str | None = Field(None, description="Built in, or emitted by a function")


def tools(core: Core) -> list[Tool[Any]]:
    return [
        Tool("create_goal", CreateGoal, partial(create_goal, core), "keyed", _needs, in_chat),
        Tool("update_goal", UpdateGoal, partial(update_goal, core), "keyed", offered=in_chat),
    ]


def _needs(scope: Scope, arguments: CreateGoal) -> list[Permission]:
    if scope.sender != "owner":
        raise UserError("A goal can be created only in a turn that the owner started.")
    return [Permission(kind="standing", subject="goal", detail=f"Start a goal: {arguments.objective}")]


def create_goal(core: Core, context: ToolContext, arguments: CreateGoal) -> str:
    """Its objective is only text: no line in it opens a folder, the network or a budget."""
    scope, tx = context.scope, context.ctx.tx
    if (old := core.part(GoalStore).get(scope.chat)) and old.status not in ("complete", "failed"):
        raise UserError(f"This conversation has a goal that is {old.status}. Only the owner can change it, with /goal.")
    fields = {"objective": arguments.objective.strip(), "exposed": scope.exposed}
    notice = core.part(GoalService).start(tx, scope.chat, scope.route or "", fields)
    core.chats.say(tx, scope.chat, notice, scope.route, outside=scope.exposed)
    return "The goal is set, and the owner has been told. End this turn: work on it starts with the next."


def update_goal(core: Core, context: ToolContext, arguments: UpdateGoal) -> str | Output:
    goals, tx, by_owner = core.part(GoalStore), context.ctx.tx, context.scope.sender == "owner"
    goal = goals.get(context.scope.chat)
    if goal and arguments.status == "paused":
        if not by_owner:
            raise UserError("Only the owner can pause a goal, and they did not start this turn. Go on with it.")
        goals.post(tx, goal, "pause", by=goal.turn == context.ctx.run.id and goal.turn)
        return "The goal is not running now. Tell the owner that /goal resume goes on."
    if not goal or goal.status not in WORKING or goal.turn != context.ctx.run.id:
        raise UserError("No goal is being worked on in this turn.")
    if arguments.status == "waiting":
        claim, answer = _waiting(core, context, goal, arguments), "End your turn now. You will be woken."
        if jobs_of(core, goal):
            answer += " A job is running, so the wait is for its end and no question was sent."
    elif arguments.status == "blocked":
        if not arguments.reason.strip():
            raise UserError("Give the obstacle as the `reason`.")
        claim = Claim(status="blocked", reason=arguments.reason)
        answer = f"Noted, turn {goal.obstacles + 1} of the {MAX_OBSTACLES} in a row that it takes. Try another way."
    else:
        claim, answer = Claim(status="complete", reason=arguments.reason), "Noted. End your turn, and it is verified."
        if jobs_of(core, goal):
            answer += " That waits for the background jobs, so first stop those that are not needed."
    goals.post(tx, goal, "note", goal.move, claim=claim)
    # What follows in the owner's turn would stream into the chat before it is proven.
    return Output(answer, final=True) if by_owner and claim.status == "complete" else answer


def _waiting(core: Core, context: ToolContext, goal: Goal, arguments: UpdateGoal) -> Claim:
    tx, reason, listener = context.ctx.tx, arguments.reason.strip(), None
    until = _moment(core, arguments.until) if arguments.until else time.time() + DEADLINE
    if arguments.event:
        listener = start(tx, goal, LISTEN, {"event": channel(arguments.event), "until": until})
    elif not arguments.until and not jobs_of(core, goal):
        if not reason:
            raise UserError("Give `until`, an `event`, or a question for the owner as the `reason`.")
        if reason != goal.asked:
            question = f"The goal waits for your answer: {reason}"
            core.chats.say(tx, goal.conversation, question, goal.route, outside=context.scope.exposed)
            core.part(GoalStore).post(tx, goal, "note", asked=reason)
    return Claim(status="waiting", reason=reason, until=until, event=arguments.event, listener=listener)


def _moment(core: Core, text: str) -> float:
    try:
        when = time.time() + parse_duration(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            raise UserError("`until` is neither an ISO 8601 time nor a duration such as 2h.") from None
        when = moment.replace(tzinfo=moment.tzinfo or core.settings.zone).timestamp()
    if not 0 < when - time.time() <= MAX_WAIT:
        raise UserError(f"`until` must lie in the next {MAX_WAIT // 86400} days.")
    return when
