"""create_goal and update_goal."""

import time
from datetime import datetime, tzinfo
from typing import Any, Literal

from pydantic import Field

from agentd.durable.events import engine_name
from agentd.errors import UserError
from agentd.goals.decisions import MAX_OBSTACLES, WAIT_TIMEOUT
from agentd.goals.models import LISTEN, STOPPED, WORKING, Claim, Goal, ListenInput
from agentd.goals.service import GoalService
from agentd.goals.steering import jobs_of, spawn_for
from agentd.goals.terms import MAX_GOAL_LENGTH
from agentd.loop.scope import Scope, in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.storage.config import parse_duration

MAX_WAIT_SECONDS = 30 * 86400


class CreateGoal(Arguments):
    """Only if the owner asks for a goal: work on it, turn after turn, until it is verified."""

    objective: str = Field(pattern=r"\S", max_length=MAX_GOAL_LENGTH)


class UpdateGoal(Arguments):
    """Report on the goal, as its instructions say."""

    status: Literal["complete", "blocked", "waiting", "paused", "active"]
    reason: str = ""
    until: str | None = Field(None, description="ISO 8601, or a duration such as 2h")
    event: str | None = Field(None, description="Built in, or emitted by a function")


class GoalTools:
    def __init__(self, goals: GoalService) -> None:
        self.goals = goals
        self.store = goals.store
        self.chats = goals.chats

    def all(self) -> list[Tool[Any]]:
        return [
            Tool(
                "create_goal", CreateGoal, self.create_goal, "keyed", _needs, in_chat, trusted=True, target=lambda _: ""
            ),
            Tool("update_goal", UpdateGoal, self.update_goal, "keyed", offered=in_chat, trusted=True),
        ]

    def create_goal(self, context: ToolContext, arguments: CreateGoal) -> str:
        """The objective is not parsed, so a model cannot give itself a folder, the network or a budget."""
        scope, tx = context.scope, context.ctx.tx
        old = self.store.get(scope.chat)
        if old and old.status not in ("complete", "failed"):
            raise UserError(
                f"This conversation has a goal that is {old.status}. Only the owner can change it, with /goal."
            )
        fields = {"objective": arguments.objective.strip(), "exposed": scope.exposed}
        notice = self.goals.start(tx, scope.chat, scope.route or "", fields)
        self.chats.say(tx, scope.chat, notice, scope.route, outside=scope.exposed)
        return "The goal is set, and the owner has been told. End this turn: work on it starts with the next."

    def update_goal(self, context: ToolContext, arguments: UpdateGoal) -> str | Output:
        tx, by_owner = context.ctx.tx, context.scope.sender == "owner"
        goal = self.store.get(context.scope.chat)
        if goal and arguments.status == "paused":
            if not by_owner:
                raise UserError("Only the owner can pause a goal, and they did not start this turn. Go on with it.")
            self.store.post(tx, goal, "pause", by=context.ctx.run.id)
            return "The goal is not running now. Tell the owner that /goal resume goes on."
        if goal and goal.status in STOPPED and arguments.status == "active" and by_owner:
            return f"The goal is still {goal.status}: only the owner can resume it. Offer /goal resume."
        if not goal or goal.status not in WORKING or goal.turn != context.ctx.run.id:
            raise UserError("No goal is being worked on in this turn.")
        if arguments.status == "active":
            return "The goal goes on after this turn."
        if arguments.status == "waiting":
            claim, answer = self._waiting(context, goal, arguments), "End your turn now. You will be woken."
            if jobs_of(self.chats, goal):
                answer += " A job is running, so the wait is for its end and no question was sent."
        elif arguments.status == "blocked":
            if not arguments.reason.strip():
                raise UserError("Give the obstacle as the `reason`.")
            claim = Claim(status="blocked", reason=arguments.reason)
            turn = goal.obstacles + 1
            answer = f"Noted, turn {turn} of the {MAX_OBSTACLES} in a row that it takes. Try another way."
        else:
            claim, answer = (
                Claim(status="complete", reason=arguments.reason),
                "Noted. End your turn, and it is verified.",
            )
            if jobs_of(self.chats, goal):
                answer += " That waits for the background jobs, so first stop those that are not needed."
        self.store.post(tx, goal, "note", goal.move, claim=claim, exposed=goal.exposed or context.scope.exposed)
        # End the owner's turn here, or the model's claim of success would stream into the chat before it is verified.
        return Output(answer, final=True) if by_owner and claim.status == "complete" else answer

    def _waiting(self, context: ToolContext, goal: Goal, arguments: UpdateGoal) -> Claim:
        tx, reason, listener = context.ctx.tx, arguments.reason.strip(), None
        until, is_date = _parse_until(arguments.until or f"{WAIT_TIMEOUT}s", self.goals.settings.zone)
        if arguments.event:
            listener = spawn_for(tx, goal, LISTEN, ListenInput(event=engine_name(arguments.event), until=until))
        elif not arguments.until and not jobs_of(self.chats, goal):
            if not reason:
                raise UserError("Give `until`, an `event`, or a question for the owner as the `reason`.")
            if reason != goal.asked:
                question = f"The goal waits for your answer: {reason}"
                self.chats.say(tx, goal.conversation, question, goal.route, outside=context.scope.exposed)
                self.store.post(tx, goal, "note", asked=reason)
        return Claim(
            status="waiting", reason=reason, until=until, is_date=is_date, event=arguments.event, listener=listener
        )


def _needs(scope: Scope, arguments: CreateGoal) -> list[Permission]:
    if scope.sender != "owner":
        raise UserError("A goal can be created only in a turn that the owner started.")
    return [Permission(kind="standing", subject="goal", detail=f"Start a goal: {arguments.objective}")]


def _parse_until(text: str, zone: tzinfo) -> tuple[float, bool]:
    """The time, and whether it was given as a date."""
    try:
        when, is_date = time.time() + parse_duration(text), False
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            raise UserError("`until` is neither an ISO 8601 time nor a duration such as 2h.") from None
        when, is_date = moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), True
    if not 0 < when - time.time() <= MAX_WAIT_SECONDS:
        raise UserError(f"`until` must lie in the next {MAX_WAIT_SECONDS // 86400} days.")
    return when, is_date
