"""/schedules"""

from agentd.errors import UserError
from agentd.loop.feature import CommandContext
from agentd.loop.models import Button
from agentd.loop.scope import Scope
from agentd.loop.store.chats import Chats
from agentd.reminders.models import Reminder
from agentd.reminders.service import ACTIONS, ReminderService
from agentd.safety.quoting import span

HELP = "List reminders and scheduled tasks, or pause, resume or cancel one"
MAX_LISTED = 10


def schedules_command(reminders: ReminderService, chats: Chats, context: CommandContext) -> str:
    chat = context.conversation
    scope = Scope(chat=chat, conversation=chat, private=chats.is_private(chat))
    action, _, which = " ".join(context.argument.split()).partition(" ")
    if action.lower() not in ACTIONS:
        words = "" if action.lower() == "list" else context.argument.lower()
        return _listing(reminders, context, [each for each in reminders.all(scope) if words in each.text.lower()])
    if not which:
        raise UserError(f"Say which one, by words of its text: /schedules {action.lower()} WORDS.")
    reminder = reminders.named(which, scope)
    done = reminders.act(context.tx, action.lower(), reminder)
    about = f"{reminder.id}, {span(reminder.gist)}, {reminder.in_words(reminders.settings.zone)}"
    chats.mention(context.tx, chat, f"{done} by the owner: the schedule {about}.", reminder.exposed)
    if done == "Paused":
        context.reply.buttons.append(Button(label="Resume", command=f"/schedules resume {reminder.id}"))
    return f"{done} {span(reminder.gist)}."


def _listing(reminders: ReminderService, context: CommandContext, found: list[Reminder]) -> str:
    lines = []
    for number, each in enumerate(found[:MAX_LISTED], 1):
        when = each.in_words(reminders.settings.zone)
        lines.append(f"{number}. {span(each.gist)}, {when}{' (paused)' if each.paused else ''}")
        for action in ("resume" if each.paused else "pause", "cancel"):
            button = Button(label=f"{action.title()} {number}", command=f"/schedules {action} {each.id}")
            context.reply.buttons.append(button)
    if len(found) > MAX_LISTED:
        lines.append(f"\nAnd {len(found) - MAX_LISTED:,} more. /schedules WORDS lists those that hold the words.")
    return "\n".join(lines) or ("None holds those words." if context.argument else "Nothing is scheduled.")
