"""send_file and ask."""

import hashlib
from functools import partial
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.models import Button
from agentd.loop.scope import Scope, in_chat
from agentd.loop.tools import Arguments, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.storage.files import write_atomically


class SendFile(Arguments):
    """Send a file or picture to this chat."""

    path: str
    caption: str = ""


class Ask(Arguments):
    """Ask the owner a question with buttons. The choice comes as their next message."""

    question: str
    choices: list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]] = Field(
        min_length=1, max_length=8
    )


def tools(core: Core) -> list[Tool[Any]]:
    return [
        Tool("send_file", SendFile, partial(send_file, core), "keyed", needs, in_chat),
        Tool("ask", Ask, partial(ask, core), "keyed", offered=in_chat),
    ]


def needs(scope: Scope, arguments: SendFile) -> list[Permission]:
    detail = f"Send {arguments.path} to everyone in this group"
    return [] if scope.private else [Permission(kind="tool", subject="send_file", detail=detail)]


def send_file(core: Core, context: ToolContext, arguments: SendFile) -> str:
    boundary = core.policy.boundary(context.scope)
    real = boundary.resolve(arguments.path)
    if not (content := boundary.read(real)):
        raise UserError(f"{arguments.path} is empty.")
    # A copy where tools cannot write, since delivery may come much later.
    copy = core.outputs.folder(core.policy.is_outside(real)) / hashlib.sha256(content).hexdigest()[:16] / real.name
    copy.parent.mkdir(exist_ok=True)
    write_atomically(copy, content)
    scope = context.scope
    core.chats.say(context.ctx.tx, scope.chat, arguments.caption, scope.route, outside=scope.exposed, files=[copy])
    return f"Sending {real.name}."


def ask(core: Core, context: ToolContext, arguments: Ask) -> str:
    # A tap speaks as the owner, so it says exactly what its label shows, and is never a command.
    if any(choice.startswith("/") or not choice.isprintable() for choice in arguments.choices):
        raise UserError("A choice must be one line that does not start with a slash.")
    buttons, scope = [Button(label=choice, command=choice) for choice in arguments.choices], context.scope
    core.chats.say(context.ctx.tx, scope.chat, arguments.question, scope.route, outside=scope.exposed, buttons=buttons)
    return "Asked. End your turn without repeating the question."
