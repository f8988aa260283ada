"""/set, /secret, /bind, /unbind and /cancel."""

import re
from dataclasses import dataclass

from agentd.control.scrubbing import Scrubber
from agentd.control.settings import SettingsService
from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext
from agentd.loop.intake import HIDDEN
from agentd.loop.models import Button
from agentd.safety.addresses import Address
from agentd.safety.quoting import span
from agentd.safety.secrets import FROM_ENVIRONMENT, MIN_HIDDEN_LENGTH, Secrets, holder_named

SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
# These name agentd's own tokens, which are settings.
RESERVED = "AGENTD_"
# Whoever got into a chat must not be able to send the passwords of accounts to another host.
ACCOUNT_PREFIXES = (RESERVED, "MAIL_", "CALENDAR_")
REMOVING = re.compile(r"(?i)(?:remove|delete|forget|rm)(?:\s+(?!=)(.+))?")
HOW_TO_MANAGE = "/secret NAME stores one, /secret remove NAME deletes it, and /unbind NAME HOST keeps it from a host."


@dataclass(frozen=True)
class ControlCommands:
    core: Core
    settings: SettingsService
    scrubber: Scrubber

    def all(self) -> list[Command]:
        return [
            Command("set", "List the settings, or change one: /set KEY VALUE", self.set, self._conceal_setting),
            Command("secret", "Store a secret: /secret NAME, /secret remove NAME", self.secret, _conceal_secret),
            Command("bind", "Let a stored secret go to a host: /bind NAME HOST", self.bind),
            Command("unbind", "Keep a secret from a host again: /unbind NAME HOST", self.unbind),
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
        if removal := REMOVING.fullmatch(context.argument.strip()):
            return self._remove(context, removal[1] or "")
        subject, value = _split(context.argument)
        # A host has a dot. Otherwise this may be a password such as p@ssword, sent with no name.
        name, _, host = subject.partition("@") if re.search(r"@.+\.", subject) else (subject, "", "")
        if context.argument.strip().lower() in ("", "list"):
            return f"Stored secrets: {secrets_in_words(core.secrets)}. {HOW_TO_MANAGE}"
        if value in core.secrets.stored():
            # A guess at a subcommand. Storing it would erase that secret's name from every chat and note.
            raise UserError(f"That is the name of a secret, so I stored nothing. {HOW_TO_MANAGE}")
        if not SECRET_NAME.fullmatch(name) or name.upper().startswith(RESERVED):
            raise UserError(f"Send /secret NAME, with a name of letters, digits and _ that does not start {RESERVED}.")
        if core.secrets.is_fixed(name):
            raise UserError(f"The environment variable {name} overrides a stored secret. Change or remove it first.")
        holder = holder_named(f"host:{host}") if host else None
        if not value:
            context.reply.hide_next = f"/secret {subject}"
            asked = f"Send the value of {span(name)} as your next message. No model will see it."
            if holder and self._can_bind(name):
                context.reply.buttons.append(Button(label="Use the stored value", command=f"/bind {name} {host}"))
                asked += f" To use the value that is stored, send {span(f'/bind {name} {host}')} instead."
            context.reply.buttons.append(Button(label="Cancel", command="/cancel"))
            return asked
        core.secrets.set(name, value)
        if holder:
            core.secrets.grant(name, holder)
        stored = f"Stored {span(name)}{f' for {span(host)}' if holder else ''}."
        self.scrubber.scrub(context.tx)
        core.chats.mention(context.tx, context.conversation, f"The owner stored the secret {name}.")
        if len(value) < MIN_HIDDEN_LENGTH:
            return f"{stored} It is too short to be told from other text, so copies of it are not hidden."
        erased = "Earlier copies in my records are being erased."
        return f"{stored} {erased} If you pasted it before, delete that message in your chat app too."

    def bind(self, context: CommandContext) -> str:
        core = self.core
        core.chats.require_private(context.conversation)
        if len(parts := context.argument.replace("@", " ").split()) != 2:
            raise UserError("Send /bind NAME HOST, such as `/bind SHOP_PASSWORD shop.example`.")
        name, holder = parts[0], holder_named(f"host:{parts[1]}")
        if not core.secrets.get(name):
            raise UserError("No secret of that name is stored. /secret lists them.")
        if not self._can_bind(name):
            command = span(f"agentd secrets grant {name} {holder}")
            raise UserError(f"{span(name)} is a key of agentd's or of an account, so run {command} in a terminal.")
        core.secrets.grant(name, holder)
        core.chats.mention(context.tx, context.conversation, f"The owner bound the secret {name} to {holder}.")
        bound = f"{span(name)} may now go to {', '.join(map(span, core.secrets.hosts(name)))}."
        if (address := Address.parse(parts[1])).port is None:
            bound += f" That covers ports 80 and 443. For another, send {span(f'/bind {name} {address}:PORT')}."
        return bound

    def unbind(self, context: CommandContext) -> str:
        core = self.core
        core.chats.require_private(context.conversation)
        name, _, host = " ".join(context.argument.replace("@", " ").split()).partition(" ")
        if not host or (holder := holder_named(f"host:{host}")) not in core.secrets.grants().get(name, ()):
            raise UserError("Send /unbind NAME HOST, with a name and a host that /secret lists.")
        core.secrets.revoke(name, holder)
        core.chats.mention(context.tx, context.conversation, f"The owner took the secret {name} from {holder}.")
        return f"{span(name)} no longer goes to {span(host)}."

    def _remove(self, context: CommandContext, name: str) -> str:
        core = self.core
        if name not in core.secrets.stored():
            raise UserError("Send /secret remove NAME, with a name that /secret lists.")
        if not self._can_bind(name):  # without a provider's key, the chat could not go on
            command = span(f"agentd secrets remove {name}")
            raise UserError(f"{span(name)} is a key of agentd's or of an account, so run {command} in a terminal.")
        core.secrets.remove(name)
        core.chats.mention(context.tx, context.conversation, f"The owner removed the secret {name}.")
        return f"Removed {span(name)} and its grants."

    def _can_bind(self, name: str) -> bool:
        secrets = self.core.secrets
        is_own = name in FROM_ENVIRONMENT or name.startswith(ACCOUNT_PREFIXES) or secrets.is_fixed(name)
        return name in secrets.stored() and not is_own


def secrets_in_words(secrets: Secrets) -> str:
    """The stored ones' names, each with the hosts that it is bound to."""
    hosts = {name: ", ".join(map(span, secrets.hosts(name))) for name in sorted(secrets.stored())}
    return ", ".join(f"{span(name)} (goes to {to})" if to else span(name) for name, to in hosts.items()) or "none"


def _split(argument: str) -> tuple[str, str]:
    """`KEY VALUE`, `KEY=VALUE` or `KEY: VALUE`."""
    key, *rest = re.split(r"\s*=\s*|:\s+|\s+", argument.strip(), maxsplit=1)
    return key, "".join(rest)


def _conceal_secret(argument: str) -> str:
    name, value = _split(argument)
    if not SECRET_NAME.fullmatch(name):  # it may be the value, sent with no name
        return HIDDEN
    return f"{name} {HIDDEN}" if value else argument
