"""/functions"""

from agentd.errors import UserError
from agentd.loop.feature import CommandContext
from agentd.safety.quoting import span
from agentd.sidecar.service import FunctionService

HELP = "List the functions, or pause, resume, rollback or remove one"


def functions_command(functions: FunctionService, context: CommandContext) -> str:
    action, _, name = " ".join(context.argument.split()).partition(" ")
    match action.lower(), name:
        case (("" | "list"), ""):
            rows = (
                f"- {span(row['name'])}: {', '.join([row['status'], *map(span, row['triggers'])])}"
                for row in functions.list()
            )
            return "\n".join(rows) or "There are no functions yet. Ask me to watch something."
        case "pause", name if name:
            functions.pause(name)
            return f"Paused {span(name)}."
        case "resume", name if name:
            functions.resume(name)
            return functions.describe(name)
        case "remove", name if name:
            return functions.remove(name)
        case "rollback", name if name:
            name, _, revision = name.partition(" to ")
            return functions.rollback(name, revision or None).partition("\n")[0]
    raise UserError("Use /functions, or /functions pause, resume, rollback or remove with a function's name.")
