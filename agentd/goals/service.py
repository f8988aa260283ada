"""What the owner can see of goals and do with them. The chat, the command line and the console all come here."""

import difflib
import re
from typing import Any

from agentd.durable import Batch, new_id
from agentd.errors import UserError, explain
from agentd.goals import terms, wording
from agentd.goals.budget import Budget
from agentd.goals.models import ENDED, TRANSITIONS, Goal
from agentd.goals.progress import mark
from agentd.goals.protection import Protected
from agentd.goals.store import GoalStore
from agentd.loop.core import Core

AFRESH: dict[str, Any] = {"stalls": 0, "obstacles": 0, "misjudged": 0, "check_ins": 0, "wrap_up": None, "asked": ""}
EDITED = "The owner has edited the goal. What follows overrides all earlier instructions about it."
NO_GOAL = "This conversation has no goal. Set one with /goal and what you want done."
USAGE = "Send /goal alone, or with pause, resume, edit, budget, clear, or a sentence that says what you want done."
# Taken for an objective, such a word would spend money and replace a goal that is blocked.
NOT_OBJECTIVES = (
    *("pause", "resume", "clear", "stop", "status", "edit", "budget", "continue", "go on", "retry", "start"),
    *("cancel", "abort", "delete", "remove", "reset", "off", "end", "done", "help", "list", "set", "?"),
)
PUBLIC = (
    *("id", "conversation", "objective", "status", "reason", "dir", "checks", "protect", "network", "budget"),
    *("requirements", "missing", "summary", "turns", "created", "changed", "wake_at", "exposed"),
)


class GoalService:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.goals = core.part(GoalStore)

    def show(self, conversation: str) -> dict[str, Any] | None:
        goal = self.goals.get(conversation)
        return self._view(goal) if goal else None

    def all(self) -> list[dict[str, Any]]:
        return [self._view(goal) for goal in self.goals.all()]

    def overview(self) -> str:
        unfinished = (goal for goal in self.goals.all() if goal.status not in ("complete", "failed"))
        return ", ".join(f"{goal.conversation} ({goal.status})" for goal in unfinished)

    def _view(self, goal: Goal) -> dict[str, Any]:
        return goal.model_dump(mode="json", include=set(PUBLIC)) | {
            "shown": sum(requirement.shown for requirement in goal.requirements),
            **self.goals.used(goal),
            "progress": wording.progress(self.core, goal),
            "report": wording.report(self.core, goal),
        }

    def do(self, conversation: str, action: str, text: str = "") -> str:
        """An action from outside the chat: `set`, `edit`, `budget`, `pause`, `resume` or `clear`."""
        with self.core.engine.batch() as tx:
            route = self.core.chats.get(conversation).route
            reply = self._act(tx, conversation, route, action, text)
            self.core.chats.say(tx, conversation, reply, route)
        return reply

    def command(self, tx: Batch, conversation: str, route: str, text: str) -> str:
        """What follows /goal. `/goal resume writing the book` is an objective."""
        word = text.lower().rstrip(".!")
        if word in ("", "status", "show"):
            goal = self.goals.get(conversation)
            return wording.report(self.core, goal) if goal else NO_GOAL
        if word in ("pause", "resume", "clear", "stop"):
            return self._act(tx, conversation, route, "pause" if word == "stop" else word, "")
        if found := re.fullmatch(r"(edit|budget)(?:\s*:|\s|$)(.*)", text, re.IGNORECASE | re.DOTALL):
            if not self.goals.get(conversation):
                raise UserError(
                    f'This conversation has no goal. To set one, start with a word other than "{found[1]}".'
                )
            return self._act(tx, conversation, route, found[1].lower(), found[2].strip())
        if difflib.get_close_matches(word, NOT_OBJECTIVES, 1, 0.8):
            raise UserError(USAGE)
        return self._act(tx, conversation, route, "set", text)

    def _act(self, tx: Batch, conversation: str, route: str, action: str, text: str) -> str:
        if action == "set":
            return self.start(tx, conversation, route, terms.parse(self.core, text))
        if not (goal := self.goals.get(conversation)):
            raise UserError(NO_GOAL)
        match action:
            case "clear":
                self.goals.post(tx, goal, "clear")
                return f"Goal cleared. {wording.progress(self.core, goal)}"
            case "edit":
                return self._edit(tx, goal, terms.parse(self.core, text))
            case "budget":
                return self._budget(tx, goal, text)
            case "pause" | "resume" if goal.status not in TRANSITIONS[action]:
                raise UserError(f"The goal is {goal.status}, so there is nothing to {action}.")
            case "pause":
                self.goals.post(tx, goal, "pause")
                return "Goal paused. /goal resume goes on."
            case "resume":
                self._require_budget(goal)
                self.goals.post(tx, goal, "resume", news=goal.news or "The owner has resumed it.", **AFRESH)
                return f"Goal resumed. {wording.progress(self.core, goal)}"
        raise UserError(f"There is no action {action!r} on a goal.")

    def start(self, tx: Batch, conversation: str, route: str, fields: dict[str, Any]) -> str:
        if "objective" not in fields:
            raise UserError("The goal has no objective. Say on its first line what you want done.")
        if (old := self.goals.get(conversation)) and old.status not in ENDED:
            raise UserError(f"This conversation has a goal that is {old.status}. Use /goal edit, or /goal clear first.")
        defaults = self.core.settings.budget
        budget = Budget(dollars=defaults.goal_dollars, unpriced=defaults.goal_tokens)
        goal = Goal.model_validate(
            {"id": new_id(), "conversation": conversation, "route": route, "budget": budget} | fields
        )
        surveyed, remark = self._survey(tx, goal)
        self.goals.post(tx, goal, "set", **dict(goal) | surveyed)
        return self._notice("Goal set", goal, remark)

    def _edit(self, tx: Batch, goal: Goal, fields: dict[str, Any]) -> str:
        if not fields:
            raise UserError("Give the new objective, or the lines to change, such as `check: npm test`.")
        edited, remark = Goal.model_validate(dict(goal) | fields), ""
        self._require_budget(edited)
        if "dir" in fields or "protect" in fields:
            surveyed, remark = self._survey(tx, edited)
            fields |= surveyed
        if edited.objective != goal.objective:
            fields["requirements"] = ()
        self.goals.post(tx, goal, "edit", news=EDITED, missing="", **fields, **AFRESH)
        return self._notice(
            "Goal edited, and still paused" if goal.status == "paused" else "Goal edited", edited, remark
        )

    def _budget(self, tx: Batch, goal: Goal, text: str) -> str:
        if not text:
            return f"Budget: {goal.budget}. {wording.progress(self.core, goal)}"
        try:
            budget = Budget.parse(text, self.core.settings.budget.goal_tokens)
        except UserError as problem:
            raise UserError(f"`{text}` is not a budget. {problem}") from None
        self._require_budget(goal.model_copy(update={"budget": budget}))
        self.goals.post(tx, goal, "budget", budget=budget, wrap_up=None)
        if goal.status == "usage_limited":  # the held work still counts against the daily cap
            self.goals.post(tx, goal, "resume")
        return f"The goal's budget is now {budget}.{' It goes on.' * (goal.status == 'budget_limited')}"

    def _require_budget(self, goal: Goal) -> None:
        if self.goals.is_spent(goal):
            used = wording.progress(self.core, goal)
            raise UserError(f"A budget of {goal.budget} is used up. {used} Give a larger one with /goal budget.")

    def _survey(self, tx: Batch, goal: Goal) -> tuple[dict[str, Any], str]:
        """The fields that say how the files stand now, and a remark for the owner."""
        fields: dict[str, Any] = {"baseline": new_id() if goal.protect else None}
        try:
            count = Protected(self.core, goal.model_copy(update=fields)).record(tx) if goal.protect else None
            fields["marks"] = (mark(self.core, goal),)
        except OSError as error:
            raise UserError(f"The goal's files cannot be read. {explain(error)}") from None
        if count == 0:
            return fields, "No file matches `protect:` now, so it only keeps such files from being added."
        return fields, f"Protected files: {count:,}." if count else ""

    def _notice(self, headline: str, goal: Goal, remark: str) -> str:
        lines = [*wording.terms(self.core, goal), f"- Budget: {goal.budget}"]
        return "\n\n".join(filter(None, [f"{headline}: {goal.objective}", "\n".join(lines), remark]))
