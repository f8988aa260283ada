"""/functions"""

import re

from agentd.errors import UserError
from agentd.loop.feature import CommandContext
from agentd.loop.models import Button
from agentd.loop.scope import Ending, FollowUp
from agentd.loop.store.chats import Chats
from agentd.safety.quoting import span
from agentd.sidecar.service import FunctionService

HELP = "List the functions, or run, pause, resume, rollback, trust or remove one"
MAX_WITH_BUTTONS = 10
MAX_ABOUT_LENGTH = 120
OFFERED = re.compile(r"/functions (pause|resume) ([\w-]+)")


def functions_command(functions: FunctionService, chats: Chats, context: CommandContext) -> str:
    action, _, name = " ".join(context.argument.split()).partition(" ")
    match action.lower(), name:
        case (("" | "list"), ""):
            chats.require_private(context.conversation)
            return _listing(functions, context)
        case "run", name if name:
            function = functions.store.find(name)
            if (function.on or function.webhook) and not function.schedules:  # it would fail, and be "repaired"
                raise UserError(f"{span(name)} needs the data of its event. Ask me to run it with some.")
            functions.catalog.start(context.tx, function, "owner", None, outside=False)
            return f"Started {span(name)}. It writes only if it has something to say."
        case "pause", name if name:
            functions.pause(name)
            context.reply.buttons.append(Button(label="Resume", command=f"/functions resume {name}"))
            return f"Paused {span(name)}."
        case "resume", name if name:
            functions.resume(name)
            return functions.describe(name)
        case (("remove" | "cancel"), name) if name:
            file = functions.path(name).removeprefix("functions/")
            removed = functions.remove(name)
            context.reply.buttons.append(Button(label="Undo", command=f"/functions rollback {file}"))
            return removed
        case "trust", name if name:
            chats.require_private(context.conversation)
            return functions.trust(name)
        case "rollback", name if name:
            name, _, revision = name.partition(" to ")
            return functions.rollback(name, revision or None).partition("\n")[0]
    raise UserError("Use /functions, or /functions run, pause, resume, rollback, trust or remove with a name.")


def offer_buttons(functions: FunctionService, ending: Ending) -> None:
    """A reply that names the command to pause or resume a function is followed by a button that sends it."""
    if not (ending.scope.private and ending.deliver):
        return
    for action, name in list(dict.fromkeys(OFFERED.findall(ending.outcome.text)))[:MAX_WITH_BUTTONS]:
        function = functions.store.get(name)
        if function and functions.is_paused(function) == (action == "resume"):
            question = f"{action.title()} the function {span(name)}?"
            ending.follow_ups.append(FollowUp(question, action.title(), f"/functions {action} {name}"))


def _listing(functions: FunctionService, context: CommandContext) -> str:
    lines = []
    for number, row in enumerate(functions.list(), 1):
        lines.append(f"{number}. {span(row['name'])}: {', '.join([row['status'], *map(span, row['triggers'])])}")
        if row["about"]:
            lines[-1] += f". {span(row['about'][:MAX_ABOUT_LENGTH])}"
        actions = {"live": ["pause", "remove"], "paused": ["resume", "remove"]}.get(row["status"], ["remove"])
        for action in actions if number <= MAX_WITH_BUTTONS else []:
            button = Button(label=f"{action.title()} {number}", command=f"/functions {action} {row['name']}")
            context.reply.buttons.append(button)
    if lines:
        lines.append("\nOr send /functions run NAME, or pause, resume or remove.")
    return "\n".join(lines) or "There are no functions yet. Ask me to watch something."
