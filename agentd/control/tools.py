"""look_up and set."""

from dataclasses import dataclass
from typing import Any

from agentd.control.settings import DEFAULT, SettingsService
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.models import Button
from agentd.loop.scope import Scope, in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.quoting import span

MAX_LABEL_LENGTH = 75  # Slack's limit


class LookUp(Arguments):
    """Look up your own functions, schedules, runs, goals, spending, grants, health or settings."""

    topic: str
    name: str = ""


class Set(Arguments, coerce_numbers_to_str=True):
    """Change or propose a setting, such as timezone."""

    key: str
    value: str


@dataclass(frozen=True)
class ControlTools:
    core: Core
    settings: SettingsService

    def all(self) -> list[Tool[Any]]:
        return [
            # Each topic says for itself whether its text is trusted.
            Tool("look_up", LookUp, self.look_up, "read", offered=_in_private_chat, trusted=True),
            Tool("set", Set, self.set, "keyed", offered=_in_private_chat, trusted=True),
        ]

    def look_up(self, context: ToolContext, arguments: LookUp) -> Output:
        topics, topic = self.core.features.lookups, arguments.topic.strip().lower()
        if not (lookup := topics.get(topic) or topics.get(f"{topic}s")):
            raise UserError(f"The topics are: {', '.join(topics)}. For how things work, read the skill `manual`.")
        return lookup(context.scope, arguments.name.strip())

    def set(self, context: ToolContext, arguments: Set) -> str:
        scope = context.scope
        key, value = self.settings.check(arguments.key, arguments.value, in_chat=True)
        text = DEFAULT if value is None else ",".join(value) if isinstance(value, list) else str(value)
        if key == "timezone" and self._may_choose_zone(scope):
            return self.settings.set(key, text, in_chat=True)
        command = f"/set {key} {text}"
        if len(command) > MAX_LABEL_LENGTH:
            raise UserError(f"That is too long for a button. Ask the owner to send: {command}")
        question = f"Change {span(key)} from {span(self.settings.value(key))} to {span(text)}?"
        buttons = [Button(label=command, command=command)]
        self.core.chats.say(context.ctx.tx, scope.chat, question, scope.route, outside=scope.exposed, buttons=buttons)
        return "Offered. Nothing changes until the owner taps the button."

    def _may_choose_zone(self, scope: Scope) -> bool:
        """The first zone needs no tap, when it can only have come from the owner's words."""
        is_chosen = "timezone" in self.settings.saved().model_fields_set
        return scope.sender == "owner" and not scope.exposed and not is_chosen


def _in_private_chat(scope: Scope) -> bool:
    return in_chat(scope) and scope.private
