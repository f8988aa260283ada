"""/forget and the `forget` tool. Both show what was found, and only the owner's tap erases it."""

import re
from typing import Any

from agentd.durable import Batch, new_id
from agentd.errors import UserError
from agentd.loop import erasing
from agentd.loop.feature import Command, CommandContext
from agentd.loop.intake import HIDDEN
from agentd.loop.models import Button
from agentd.loop.scope import in_chat
from agentd.loop.store.erasures import Erasures
from agentd.loop.tools import Arguments, Tool, ToolContext
from agentd.memory import words
from agentd.memory.service import MemoryService
from agentd.storage.erasure import Erasure

MAX_SHOWN = 10
EXCERPT_LENGTH = 160
MAX_HINT_LENGTH = 20
MASK = "[hidden]"
# With the rest of its word, since the owner may have given only a part of a key.
MASKED_WORD = re.compile(rf"[\w+/=-]{{0,500}}{re.escape(MASK)}[\w+/=-]*", re.ASCII)
CONFIRM, CANCEL = "--confirm", "--cancel"


class Forget(Arguments):
    """Offer the owner a button that erases this exact text from all notes and chats."""

    text: str


class Forgetting:
    def __init__(self, memory: MemoryService) -> None:
        self.memory = memory
        self.erasures = Erasures(memory.home)

    def command(self) -> Command:
        return Command("forget", "Erase a text from the memory and all chats: /forget TEXT", self._command, _conceal)

    def tool(self) -> Tool[Any]:
        return Tool(
            "forget",
            Forget,
            self._call,
            "keyed",
            offered=lambda scope: scope.private and in_chat(scope),
            trusted=True,
            speaks=True,
            hides_arguments=True,
        )

    def _command(self, context: CommandContext) -> str:
        if not self.memory.chats.is_private(context.conversation):
            raise UserError("/forget shows your notes, so it works only in a private chat.")
        choice, _, id = context.argument.partition(" ")
        if choice not in (CONFIRM, CANCEL):
            self._offer(context.tx, context.conversation, context.route, context.argument)
            return "Nothing is erased until you choose Forget."
        if run := self.memory.engine.get(id):
            return f"That was chosen already, and the erasing is {run.status}."
        if not self.erasures.get(id):
            raise UserError("That offer has ended. Send /forget TEXT again.")
        if choice == CANCEL:
            self.erasures.delete(id)
            return "Kept."
        erasing.start(context.tx, id, erasing.ErasureInput(chat=context.conversation, route=context.route))
        return "Erasing it. I will say when it is done."

    def _call(self, context: ToolContext, arguments: Forget) -> str:
        self._offer(context.ctx.tx, context.scope.chat, context.scope.route, arguments.text)
        return "The owner now sees what holds it, with a button. Nothing is erased until they tap. End your turn."

    def _offer(self, tx: Batch, chat: str, route: str | None, text: str) -> None:
        found = [note for note in self.memory.containing(text) if not note.text.startswith("/forget ")]
        self.erasures.save(id := new_id(), Erasure(text))
        messages = sum(bool(note.role) for note in found)
        # A chat platform keeps what it is sent, so the text itself is not repeated.
        hint, mask = text[: min(len(text) // 3, MAX_HINT_LENGTH)], Erasure(text, MASK)
        lines = [f"I found “{hint}…” in {_count(len(found) - messages, 'note')} and {_count(messages, 'message')}."]
        if not found:
            lines.append("I look for exactly these words. To find it by its meaning, ask me to forget it.")
        for note in found[:MAX_SHOWN]:
            masked = MASKED_WORD.sub(MASK, mask.text(note.text))
            lines.append(f"- {note.source}: {words.excerpt(masked, MASK, EXCERPT_LENGTH)}")
        if len(found) > MAX_SHOWN:
            lines.append(f"…and {len(found) - MAX_SHOWN:,} more.")
        lines.append(
            "\nForget deletes these notes, and blanks the text in all chats, saved results, runs and the history. "
            "The copies that an update or a repair made are deleted if they hold it. "
            f"That cannot be undone. {erasing.EXCEPTIONS}"
        )
        buttons = [
            Button(label="Forget", command=f"/forget {CONFIRM} {id}"),
            Button(label="Keep", command=f"/forget {CANCEL} {id}"),
        ]
        self.memory.chats.say(tx, chat, "\n".join(lines), route, outside=True, buttons=buttons)


def _conceal(argument: str) -> str:
    """The text may be a secret, so the owner's message is not kept, and is deleted where the platform allows."""
    return argument if argument.partition(" ")[0] in (CONFIRM, CANCEL) else HIDDEN


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
