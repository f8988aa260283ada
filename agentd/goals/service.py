"""What the owner can see of goals and do with them. The chat, the command line and the console all come here."""

import time
from typing import Any, cast

from agentd.durable import Batch, new_id
from agentd.errors import UserError, explain
from agentd.goals.budget import Budget
from agentd.goals.changes import current_commit
from agentd.goals.models import ENDED, TRANSITIONS, Goal, GoalView
from agentd.goals.progress import folder_digest
from agentd.goals.protection import Protection
from agentd.goals.store import GoalStore
from agentd.goals.terms import TermsParser
from agentd.goals.wording import Wording
from agentd.llm.spending import Spending
from agentd.loop.models import Button
from agentd.loop.store.chats import Chats
from agentd.safety.policy import Policy
from agentd.storage.config import Settings
from agentd.storage.home import Home

RESET: dict[str, Any] = {"stalls": 0, "obstacles": 0, "misjudged": 0, "check_ins": 0, "wrap_up": None, "asked": ""}
EDITED = "The owner has edited the goal. What follows overrides all earlier instructions about it."
RESUME = Button(label="Resume", command="/goal resume")
NO_GOAL = "This conversation has no goal. Set one with /goal and what you want done."


def _amended(old: Budget, new: Budget) -> Budget:
    """The limit on time stays unless a new one is given, and so does the limit on money and tokens."""
    kept = new if new.dollars or new.tokens else old
    return kept.model_copy(update={"seconds": new.seconds or old.seconds})


class GoalService:
    def __init__(self, home: Home, settings: Settings, policy: Policy, chats: Chats, spending: Spending) -> None:
        self.settings = settings
        self.chats = chats
        self.store = GoalStore(chats.engine, spending)
        self.protection = Protection(home, policy, self.store)
        self.wording = Wording(home, settings, self.store)
        self.terms = TermsParser(home, settings, policy)

    def show(self, conversation: str) -> GoalView | None:
        goal = self.store.get(conversation)
        return self._view(goal) if goal else None

    def all(self) -> list[GoalView]:
        return [self._view(goal) for goal in self.store.all()]

    def overview(self) -> str:
        unfinished = (goal for goal in self.store.all() if goal.status not in ("complete", "failed"))
        return ", ".join(f"{goal.conversation} ({goal.status})" for goal in unfinished)

    def _view(self, goal: Goal) -> GoalView:
        spent = self.store.spent(goal)
        view = goal.model_dump(mode="json", include=set(GoalView.__annotations__)) | {
            "shown": sum(requirement.shown for requirement in goal.requirements),
            "dollars": spent.dollars,
            "tokens": spent.tokens,
            "seconds": goal.active_seconds(time.time()),
            "progress": self.wording.progress(goal),
            "report": self.wording.report(goal),
        }
        return cast(GoalView, view)

    def do(self, conversation: str, action: str, text: str = "") -> str:
        """An action from outside the chat: `set`, `edit`, `budget`, `pause`, `resume` or `clear`."""
        with self.store.engine.batch() as tx:
            route = self.chats.get(conversation).route
            reply = self.act(tx, conversation, route, action, text)
            self.chats.say(tx, conversation, reply, route, buttons=[RESUME] if action == "pause" else [])
        return reply

    def act(self, tx: Batch, conversation: str, route: str, action: str, text: str) -> str:
        if action == "set":
            return self.start(tx, conversation, route, self.terms.parse_new(text))
        goal = self.store.get(conversation)
        if not goal:
            raise UserError(NO_GOAL)
        match action:
            case "clear":
                self.store.post(tx, goal, "clear")
                return f"Goal cleared. {self.wording.progress(goal)}"
            case "edit":
                return self._edit(tx, goal, self.terms.parse(text))
            case "budget":
                return self._budget(tx, goal, text)
            case "pause" | "resume" if goal.status not in TRANSITIONS[action]:
                raise UserError(f"The goal is {goal.status}, so there is nothing to {action}.")
            case "pause":
                self.store.post(tx, goal, "pause")
                return "Goal paused. Send /goal resume to go on."
            case "resume":
                self._require_budget(goal)
                self.store.post(tx, goal, "resume", news=goal.news or "The owner has resumed it.", **RESET)
                return f"Goal resumed. {self.wording.progress(goal)}"
        raise UserError(f"There is no action {action!r} on a goal.")

    def start(self, tx: Batch, conversation: str, route: str, fields: dict[str, Any]) -> str:
        if "objective" not in fields:
            raise UserError("The goal has no objective. Say on its first line what you want done.")
        old = self.store.get(conversation)
        if old and old.status not in ENDED:
            raise UserError(f"This conversation has a goal that is {old.status}. Use /goal edit, or /goal clear first.")
        defaults = self.settings.budget
        budget = Budget(dollars=defaults.goal_dollars, unpriced=defaults.goal_tokens)
        goal = Goal.model_validate(
            {"id": new_id(), "conversation": conversation, "route": route, "budget": budget} | fields
        )
        recorded, remark = self._record_files(tx, goal)
        self.store.post(tx, goal, "set", **dict(goal) | recorded)
        return self._notice("Goal set", goal, remark)

    def _edit(self, tx: Batch, goal: Goal, fields: dict[str, Any]) -> str:
        if not fields:
            raise UserError("Give the new objective, or the lines to change, such as `check: npm test`.")
        if "budget" in fields:
            fields["budget"] = _amended(goal.budget, fields["budget"])
        edited, remark = Goal.model_validate(dict(goal) | fields), ""
        self._require_budget(edited)
        if "dir" in fields or "protect" in fields:
            recorded, remark = self._record_files(tx, edited)
            fields |= recorded
        if edited.objective != goal.objective:
            fields |= {"requirements": (), "messages": ()}
        self.store.post(tx, goal, "edit", news=EDITED, missing="", **fields, **RESET)
        return self._notice(
            "Goal edited, and still paused" if goal.status == "paused" else "Goal edited", edited, remark
        )

    def _budget(self, tx: Batch, goal: Goal, text: str) -> str:
        if not text:
            return f"Budget: {goal.budget}. {self.wording.progress(goal)}"
        try:
            budget = _amended(goal.budget, Budget.parse(text, self.settings.budget.goal_tokens))
        except UserError as error:
            raise UserError(f"`{text}` is not a budget. {error}") from None
        self._require_budget(goal.model_copy(update={"budget": budget}))
        self.store.post(tx, goal, "budget", budget=budget, wrap_up=None)
        if goal.status == "usage_limited":  # restart the waiting work, which still counts against the daily cap
            self.store.post(tx, goal, "resume")
        reply = f"The goal's budget is now {budget}."
        return f"{reply} It goes on." if goal.status == "budget_limited" else reply

    def _require_budget(self, goal: Goal) -> None:
        if self.store.is_spent(goal):
            used = self.wording.progress(goal)
            raise UserError(f"A budget of {goal.budget} is used up. {used} Give a larger one with /goal budget.")

    def _record_files(self, tx: Batch, goal: Goal) -> tuple[dict[str, Any], str]:
        """Record the present state of the files. Returns the fields to change, and a remark for the owner."""
        fields: dict[str, Any] = {"baseline": new_id() if goal.protect else None}
        old = self.store.get(goal.conversation)
        if not old or (old.id, old.dir) != (goal.id, goal.dir):
            fields["commit"] = current_commit(self.protection.boundary(goal).cwd)
        try:
            count = self.protection.record(tx, goal.model_copy(update=fields)) if goal.protect else None
            fields["marks"] = (folder_digest(self.protection.boundary(goal)),)
        except OSError as error:
            raise UserError(f"The goal's files cannot be read. {explain(error)}") from None
        if count == 0:
            return fields, "No file matches `protect:` now, so it only keeps such files from being added."
        return fields, f"Protected files: {count:,}." if count else ""

    def _notice(self, headline: str, goal: Goal, remark: str) -> str:
        lines = [*self.wording.terms(goal), f"- Budget: {goal.budget}"]
        return "\n\n".join(filter(None, [f"{headline}: {goal.objective}", "\n".join(lines), remark]))
