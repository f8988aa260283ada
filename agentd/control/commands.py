"""/set, /secret and /cancel."""

import re
from dataclasses import dataclass

from agentd.control.scrubbing import Scrubber
from agentd.control.settings import SettingsService
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext
from agentd.loop.intake import HIDDEN
from agentd.loop.models import Button
from agentd.safety.quoting import span
from agentd.safety.secrets import MIN_HIDDEN_LENGTH, holder_named

SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# These name agentd's own tokens, which are settings.
RESERVED = "AGENTD_"


@dataclass(frozen=True)
class ControlCommands:
    core: Core
    settings: SettingsService
    scrubber: Scrubber

    def all(self) -> list[Command]:
        return [
            Command("set", "List the settings, or change one: /set KEY VALUE", self.set, self._conceal_setting),
            Command("secret", "Store a secret that no model sees: /secret NAME", self.secret, _conceal_secret),
            Command("cancel", "Stop waiting for a secret", lambda context: "I am not waiting for a secret now."),
        ]

    def set(self, context: CommandContext) -> str:
        self.core.chats.require_private(context.conversation)
        key, value = _split(context.argument)
        if not key:
            rows = (f"- {span(row['key'])}: {span(row['value'])}" for row in self.settings.rows(in_chat=True))
            return "\n".join(
                [*rows, "", "Change one with /set KEY VALUE. For the rest, use `agentd set` in a terminal."]
            )
        if not value:
            key = self.settings.find(key)
            return f"{key} is {span(self.settings.value(key))}. {self.settings.fields[key].description}."
        outcome = self.settings.set(key, value, in_chat=True)
        self.core.chats.mention(context.tx, context.conversation, f"The owner changed a setting: {outcome}")
        return outcome

    def _conceal_setting(self, argument: str) -> str:
        """A token is refused here, and must not stay in the chat either."""
        key, value = _split(argument)
        return f"{key} {HIDDEN}" if value and re.search(r"(token|key|password|redis_url)$", key.lower()) else argument

    def secret(self, context: CommandContext) -> str:
        core = self.core
        core.chats.require_private(context.conversation)
        subject, value = _split(context.argument)
        # A host has a dot. Otherwise this may be a password such as p@ssword, sent with no name.
        name, _, host = subject.partition("@") if re.search(r"@.+\.", subject) else (subject, "", "")
        if not subject:
            names = ", ".join(map(span, sorted(core.secrets.stored()))) or "none"
            return f"Stored secrets: {names}. To store one, send /secret NAME."
        if not SECRET_NAME.fullmatch(name) or name.upper().startswith(RESERVED):
            raise UserError(f"Send /secret NAME, with a name of letters, digits and _ that does not start {RESERVED}.")
        if core.secrets.is_fixed(name):
            raise UserError(f"The environment variable {name} overrides a stored secret. Change or remove it first.")
        holder = holder_named(f"host:{host}") if host else None
        if not value:
            context.reply.hide_next = f"/secret {subject}"
            context.reply.buttons.append(Button(label="Cancel", command="/cancel"))
            return f"Send the value of {span(name)} as your next message. No model will see it."
        core.secrets.set(name, value)
        if holder:
            core.secrets.grant(name, holder)
        stored = f"Stored {span(name)}{f' for {span(host)}' if holder else ''}."
        self.scrubber.scrub(context.tx)
        core.chats.mention(context.tx, context.conversation, f"The owner stored the secret {name}.")
        if len(value) < MIN_HIDDEN_LENGTH:
            return f"{stored} It is too short to be told from other text, so copies of it are not hidden."
        return f"{stored} Earlier copies in my chats and notes are being erased."


def _split(argument: str) -> tuple[str, str]:
    """`KEY VALUE`, `KEY=VALUE` or `KEY: VALUE`."""
    key, *rest = re.split(r"\s*=\s*|:\s+|\s+", argument.strip(), maxsplit=1)
    return key, "".join(rest)


def _conceal_secret(argument: str) -> str:
    name, value = _split(argument)
    if not SECRET_NAME.fullmatch(name):  # it may be the value, sent with no name
        return HIDDEN
    return f"{name} {HIDDEN}" if value else argument
