"""How a goal takes part in its conversation's turns."""

import re
import time
from typing import Any

from agentd.durable import Batch, Context, Run
from agentd.goals.budget import DOLLARS
from agentd.goals.decisions import WAIT_TIMEOUT
from agentd.goals.models import RUNNING, STOPPED, WORKING, Claim, Goal
from agentd.goals.service import RESET, RESUME, GoalService
from agentd.goals.steering import Steering, scope_of
from agentd.llm.entries import UserEntry, briefing_of
from agentd.llm.spending import Payer
from agentd.loop.feature import TurnHooks
from agentd.loop.outputs import clip
from agentd.loop.scope import Ending, FollowUp, Halt, Opening, Scope
from agentd.loop.store.transcripts import Transcripts
from agentd.strings import short_line

WRAP_UP = (
    "The goal's budget is used up, and this is your last response. Start nothing new. "
    "Say what is done, what is not, and what you would do next."
)
UNDECIDED = "The goal is paused after your message. Send /goal resume to go on."
PAUSED = "The goal is paused. Send /goal resume to go on."
CHECKING = "I will check the goal's evidence now, and report."
OFFERED_BUDGET = re.compile(f"/goal budget {DOLLARS}")
MAX_MESSAGES, MAX_MESSAGE_LENGTH = 30, 2000  # of the owner's, kept for the judge


class GoalTurns(TurnHooks):
    def __init__(self, goals: GoalService, steering: Steering, transcripts: Transcripts) -> None:
        self.transcripts = transcripts
        self.store = goals.store
        self.wording = goals.wording
        self.chats = goals.chats
        self.steering = steering

    def section(self, scope: Scope) -> str:
        goal = self.store.get(scope.chat) if scope.role == "main" else None
        if not goal:
            return ""
        if goal.status in STOPPED:
            return f"This conversation's goal is {goal.status}. Leave it. If asked to go on, offer /goal resume."
        return ""  # a running goal's instructions come with its first turn

    def on_open(self, ctx: Context, opening: Opening) -> None:
        goal = self.store.get(opening.scope.chat)
        if not goal or goal.status not in RUNNING:
            return
        if opening.compacting:
            opening.scope = scope_of(goal, opening.scope)
            return
        is_next = opening.tag == [goal.id, goal.move]
        is_owners = opening.scope.sender == "owner"
        waking = [entry for entry in opening.entries if entry.wakes]
        # A guest or a schedule gets an answer, and so does the owner when the budget is gone, but outside the goal.
        is_unrelated = any(entry.goal != goal.id for entry in waking)
        is_outside_goal = self.store.is_spent(goal) if is_owners else is_unrelated
        if is_outside_goal:
            if is_next or is_owners:
                self.steering.start_turn(ctx.tx, goal)
            return
        if not (waking or is_next):
            return
        opening.scope = scope_of(goal, opening.scope)
        fields: dict[str, Any] = {"claim": None, "news": ""}
        if is_owners:
            fields |= {"asked": "", "messages": _with_messages(goal, opening.entries)}
        self.store.post(ctx.tx, goal, "begin", None if waking else goal.move, turn=ctx.run.id, **fields)
        if is_owners:
            text = self.wording.interruption(goal)
            opening.entries.insert(0, UserEntry(text=text, goal=goal.id, exposed=goal.exposed))
        else:
            parts = [f"Go on with the goal: {short_line(goal.objective, 200)}", goal.news, self.wording.state(goal)]
            opening.entries.append(UserEntry(text="\n\n".join(filter(None, parts)), wakes=True, exposed=goal.exposed))
        self._brief(goal, opening)

    def _brief(self, goal: Goal, opening: Opening) -> None:
        """Give the instructions, unless the context has them. A compaction keeps them."""
        text = self.wording.briefing(goal)
        given = briefing_of(goal.id, self.transcripts.load(opening.scope.conversation).entries)
        if not given or given.text != text:
            opening.entries.insert(0, UserEntry(kind="briefing", text=text, goal=goal.id, exposed=goal.exposed))

    def before_think(self, ctx: Context, scope: Scope) -> str | None:
        if not scope.goal:
            return None
        goal, is_turn = self._find(scope.chat, scope.goal), scope.role == "main"
        is_current = goal and (goal.turn == ctx.run.id if is_turn else goal.status in RUNNING)
        if not goal or not (is_current or (is_turn and scope.sender == "owner")):
            raise Halt("The goal was changed or stopped.")
        if goal.status == "usage_limited":
            self.store.post(ctx.tx, goal, "lift")  # stored with this step, so only once the call has gone through
        if not self.store.is_spent(goal):
            return None
        # Past its budget, the goal's turn gets one more model call, to wrap up.
        calls = self.store.spent(goal).calls
        if not is_turn or goal.wrap_up not in (None, calls) or not is_current:
            raise Halt("The goal's budget is used up.")
        self.store.post(ctx.tx, goal, "note", wrap_up=calls)
        return WRAP_UP

    def on_close(self, ctx: Context, ending: Ending) -> None:
        scope, outcome = ending.scope, ending.outcome
        self._offer_resume(ending)
        self._offer_budget(ending)
        if not scope.goal:
            return
        by_owner = scope.sender == "owner"
        ending.deliver = by_owner
        goal = self._find(scope.chat, scope.goal)
        if outcome.final:
            ending.outcome = outcome.model_copy(update={"text": CHECKING})
        if not goal or goal.turn != ctx.run.id:
            return
        words = (outcome.reply and outcome.text.strip()) or (goal.claim.reason if goal.claim else "")
        fields: dict[str, Any] = {"summary": clip(words, 20_000), "exposed": goal.exposed or outcome.exposed}
        if "ask" in outcome.used and not goal.claim:
            fields["claim"] = Claim(status="waiting", reason="It asked a question.", until=time.time() + WAIT_TIMEOUT)
        if goal.wrap_up is not None:
            self.store.post(ctx.tx, goal, "exhaust", goal.move, **fields)
        elif by_owner and not {"update_goal", "ask"} & set(outcome.used):
            # The model may have agreed to stop in words alone.
            self.store.post(ctx.tx, goal, "pause", goal.move, by=ctx.run.id, **fields)
            ending.follow_ups.append(FollowUp(UNDECIDED, RESUME.label, RESUME.command))
        else:
            findings = {"acted": bool(set(outcome.used) - {"update_goal", "ask"}), "by_owner": by_owner}
            self.store.post(ctx.tx, goal, "end", goal.move, findings=findings, **fields)

    def _offer_resume(self, ending: Ending) -> None:
        """Resuming spends money and uses the goal's grants, so the model can only bring up the button."""
        scope, outcome = ending.scope, ending.outcome
        is_brought_up = "update_goal" in outcome.used or RESUME.command in outcome.text
        goal = self.store.get(scope.chat) if is_brought_up and scope.sender == "owner" else None
        if goal and goal.status in ("paused", "blocked"):
            ending.follow_ups.append(FollowUp(f"The goal is {goal.status}.", RESUME.label, RESUME.command))

    def _offer_budget(self, ending: Ending) -> None:
        """Only the owner sets a budget, so a reply that names the command gets a button."""
        scope, named = ending.scope, OFFERED_BUDGET.search(ending.outcome.text)
        if named and scope.sender == "owner" and self.store.get(scope.chat):
            ending.follow_ups.append(FollowUp(f"Set the goal's budget to ${named[1]}?", "Set it", named[0]))

    def on_hold(self, ctx: Context, payer: Payer, reason: str) -> None:
        goal = self._find(payer.conversation or "", payer.goal)
        if goal and goal.status in WORKING:
            with self.store.engine.batch() as tx:
                self.store.post(tx, goal, "hold", reason=reason)

    def on_abort(self, run: Run, reason: str | None, tx: Batch) -> None:
        self.steering.on_abort(run, reason, tx)

    def on_grant(self, conversation: str, tx: Batch) -> bool:
        goal = self.store.get(conversation)
        if not goal or goal.status not in ("blocked", "waiting"):
            return False
        self.store.post(tx, goal, "resume", news="The owner has granted a permission that was lacking.", **RESET)
        return True

    def on_stop(self, conversation: str, tx: Batch) -> None:
        goal = self.store.get(conversation)
        if goal and goal.status in RUNNING:
            self.store.post(tx, goal, "pause")
            self.chats.say(tx, conversation, PAUSED, buttons=[RESUME])

    def _find(self, conversation: str, id: str | None) -> Goal | None:
        goal = self.store.get(conversation) if id else None
        return goal if goal and goal.id == id else None


def _with_messages(goal: Goal, entries: list[UserEntry]) -> tuple[str, ...]:
    """Only the owner's own words, since the judge takes them as requirements."""
    own = (each for each in entries if each.sender == "owner" and each.kind == "message" and not each.exposes)
    texts = (clip(each.text.strip(), MAX_MESSAGE_LENGTH) for each in own if each.text.strip())
    return (*goal.messages, *texts)[-MAX_MESSAGES:]
