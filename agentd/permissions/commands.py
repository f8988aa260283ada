"""/allow, /grants and /revoke."""

from dataclasses import dataclass
from itertools import takewhile

from agentd.llm.entries import Reply, Result, UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext
from agentd.loop.models import TURN
from agentd.safety.quoting import span
from agentd.safety.wording import described, sentence


@dataclass(frozen=True)
class GrantCommands:
    core: Core

    def commands(self) -> list[Command]:
        return [
            Command("allow", "Open a folder or a host to the agent: /allow PATH_OR_HOST", self.allow),
            Command("grants", "List what you have allowed", self.list_grants),
            Command("revoke", "Take a grant back: /revoke ID_OR_SUBJECT", self.revoke),
        ]

    def allow(self, command: CommandContext) -> str:
        if not command.argument:
            return self.list_grants(command)
        core, chat = self.core, command.conversation
        grant, outcome = core.policy.allow(command.tx, command.argument)
        core.chats.mention(command.tx, chat, f"The owner granted you: {grant.kind} {grant.subject}")
        if grant in core.policy.grants.all() or not self._ended_for_lack_of_grant(chat):
            return outcome
        if not any([hooks.on_grant(chat, command.tx) for hooks in core.features.hooks]):  # noqa: C419
            core.chats.wake(command.tx, chat, "Go on with the owner's request, if it waited for that.", command.route)
        return f"{outcome} I will go on with what waited for it."

    def _ended_for_lack_of_grant(self, chat: str) -> bool:
        """Whether a tool's refusal, or the agent itself, has asked for /allow since the owner last wrote."""
        if any(run.kind == TURN.name for run in self.core.chats.runs(chat)):
            return False
        newest_first = reversed(self.core.transcripts.load(chat).entries)
        since = takewhile(lambda entry: not (isinstance(entry, UserEntry) and entry.wakes), newest_first)
        return any(
            "/allow" in entry.text
            for entry in since
            if isinstance(entry, Reply) or (isinstance(entry, Result) and entry.error)
        )

    def list_grants(self, command: CommandContext) -> str:
        policy = self.core.policy
        folders = policy.home.workspace, *policy.settings.folders
        fixed = [f"- Use the folder {span(str(folder))}, always" for folder in folders]
        granted = [f"- {sentence(described(grant))}: `/revoke {grant.id}`" for grant in policy.grants.all()]
        return "\n".join(fixed + granted)

    def revoke(self, command: CommandContext) -> str:
        revoked = self.core.policy.grants.revoke(command.tx, command.argument)
        return f"Revoked the permission to {'; '.join(map(described, revoked))}."
