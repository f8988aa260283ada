"""send_file and ask."""

import hashlib
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, StringConstraints

from agentd.errors import UserError
from agentd.loop.models import Button
from agentd.loop.outputs import Outputs
from agentd.loop.scope import Scope, in_chat
from agentd.loop.store.chats import MAX_LABEL_LENGTH, Chats
from agentd.loop.tools import Arguments, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.safety.policy import Policy
from agentd.storage.files import write_atomically

Label = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL_LENGTH)]


class SendFile(Arguments):
    """Send a file or picture to this chat."""

    path: str
    caption: str = ""


class Ask(Arguments):
    """Ask the owner with buttons. Their next message is the choice."""

    question: str
    choices: list[Label] = Field(min_length=1, max_length=8)


@dataclass(frozen=True)
class ChatTools:
    policy: Policy
    outputs: Outputs
    chats: Chats

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("send_file", SendFile, self.send_file, "keyed", permissions, in_chat, trusted=True, speaks=True),
            Tool("ask", Ask, self.ask, "keyed", offered=in_chat, trusted=True, speaks=True),
        ]

    def send_file(self, context: ToolContext, arguments: SendFile) -> str:
        boundary = self.policy.boundary(context.scope)
        real = boundary.resolve(arguments.path)
        if not (content := boundary.read(real)):
            raise UserError(f"{arguments.path} is empty.")
        # A copy where tools cannot write, since delivery may come much later.
        copy = self.outputs.folder(outside=True) / hashlib.sha256(content).hexdigest()[:16] / real.name
        copy.parent.mkdir(exist_ok=True)
        write_atomically(copy, content)
        scope = context.scope
        self.chats.say(context.ctx.tx, scope.chat, arguments.caption, scope.route, outside=scope.exposed, files=[copy])
        return f"Sending {arguments.path}."

    def ask(self, context: ToolContext, arguments: Ask) -> str:
        # A tap is sent as the owner's message, so it says exactly what its label shows, and is never a command.
        if any(choice.startswith("/") or not choice.isprintable() for choice in arguments.choices):
            raise UserError("A choice must be one line that does not start with a slash.")
        buttons, scope = [Button(label=choice, command=choice) for choice in arguments.choices], context.scope
        if scope.exposed:
            self.chats.distrust_labels(context.ctx.tx, arguments.choices)
        self.chats.say(
            context.ctx.tx, scope.chat, arguments.question, scope.route, outside=scope.exposed, buttons=buttons
        )
        return "Asked. End your turn without repeating the question."


def permissions(scope: Scope, arguments: SendFile) -> list[Permission]:
    detail = f"Send {arguments.path} to everyone in this group"
    return [] if scope.private else [Permission(kind="tool", subject="send_file", detail=detail)]
