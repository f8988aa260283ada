"""The welcome, and what the prompt says of the owner's folders."""

from agentd.control.settings import SettingsService
from agentd.control.store import ControlStore
from agentd.durable import Context
from agentd.loop.core import Core
from agentd.loop.feature import CommandContext, TurnHooks
from agentd.loop.scope import Opening, Scope
from agentd.prompts import prompt
from agentd.safety.quoting import span
from agentd.storage.files import read_text

MAX_FOLDERS = 20


class ControlTurns(TurnHooks):
    def __init__(self, core: Core, settings: SettingsService, store: ControlStore) -> None:
        self.core = core
        self.settings = settings
        self.store = store

    def on_message(self, message: CommandContext) -> None:
        """The welcome is a note beside the first message, so it costs no model call of its own."""
        core = self.core
        # Only a message from a person has `as_of`. A script is not welcomed.
        if message.as_of is None or self.store.is_welcomed() or not core.chats.is_private(message.conversation):
            return
        self.store.mark_welcomed(message.tx)
        if not read_text(core.home.workspace / "USER.md").strip():
            core.chats.mention(message.tx, message.conversation, prompt("welcome", zone=core.settings.timezone))

    def on_open(self, ctx: Context, opening: Opening) -> None:
        self.settings.refresh()


def folders_section(core: Core, scope: Scope) -> str:
    folders = [span(str(folder)) for folder in core.policy.folders()] if scope.private else []
    more = f", and {len(folders) - MAX_FOLDERS} more" if len(folders) > MAX_FOLDERS else ""
    return ", ".join(folders[:MAX_FOLDERS]) + more
