"""/goal."""

import difflib
import re
from functools import partial

from agentd.errors import UserError
from agentd.goals.budget import DOLLARS
from agentd.goals.service import NO_GOAL, RESUME, GoalService
from agentd.goals.terms import FolderClosed
from agentd.loop.feature import Command, CommandContext
from agentd.loop.models import Button

HELP = "Work until it is done: /goal OBJECTIVE, pause, resume, edit, budget, clear"
USAGE = "Send /goal alone, or with pause, resume, edit, budget, clear, or a sentence that says what you want done."
MAX_BUTTON_COMMAND = 2000  # Slack's limit
BUDGET_IN_WORDS = re.compile(rf"(?i)\bbudget(?: of| is)? {DOLLARS}")
# Taken for an objective, such a word would spend money and replace a goal that is blocked.
NOT_OBJECTIVES = (
    *("pause", "resume", "clear", "stop", "status", "edit", "budget", "continue", "go on", "retry", "start"),
    *("cancel", "abort", "delete", "remove", "reset", "off", "end", "done", "help", "list", "set", "?"),
)


def commands(goals: GoalService) -> list[Command]:
    return [Command("goal", HELP, partial(goal, goals))]


def goal(goals: GoalService, context: CommandContext) -> str:
    """Only the bare word is an action: `/goal resume writing the book` sets an objective."""
    act = partial(goals.act, context.tx, context.conversation, context.route)
    word = context.argument.lower().rstrip(".!")
    if word in ("", "status", "show"):
        current = goals.store.get(context.conversation)
        return goals.wording.report(current) if current else NO_GOAL
    if word in ("pause", "stop"):
        reply = act("pause", "")
        context.reply.buttons.append(RESUME)
        return reply
    if word in ("resume", "clear"):
        return act(word, "")
    if match := re.fullmatch(r"(edit|budget)(?:\s*:|\s|$)(.*)", context.argument, re.IGNORECASE | re.DOTALL):
        if not goals.store.get(context.conversation):
            raise UserError(f'This conversation has no goal. To set one, start with a word other than "{match[1]}".')
        return act(match[1].lower(), match[2].strip())
    if difflib.get_close_matches(word, NOT_OBJECTIVES, 1, 0.8):
        raise UserError(USAGE)
    try:
        reply = act("set", context.argument)
    except FolderClosed as closed:
        context.reply.buttons += _folder_choices(context.argument, closed.path)
        raise
    if amount := _budget_in_words(goals, context.argument):
        context.reply.buttons.append(Button(label=f"Spend ${amount} at most", command=f"/goal budget ${amount}"))
        return f"{reply}\nThe ${amount} in your text does not limit what I spend. Tap if it should."
    return reply


def _budget_in_words(goals: GoalService, text: str) -> str | None:
    """It may be that of a purchase, so it is only offered, and only in place of a higher default."""
    named = BUDGET_IN_WORDS.search(text)
    if named and 0 < float(named[1]) < goals.settings.budget.goal_dollars and "budget" not in goals.terms.parse(text):
        return named[1]
    return None


def _folder_choices(terms: str, path: str) -> list[Button]:
    """Each sends the goal again with a `dir:` line, which opens a folder to that goal alone."""
    folders = {"Open it for this goal": path, "Stay in the workspace": "."}
    buttons = [Button(label=label, command=f"/goal {terms}\ndir: {folder}") for label, folder in folders.items()]
    return buttons if all(len(button.command) <= MAX_BUTTON_COMMAND for button in buttons) else []
