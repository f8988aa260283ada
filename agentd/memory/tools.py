"""The `remember` and `recall` tools."""

from functools import partial
from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop.store.feed import Feed
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.memory import words
from agentd.memory.notes import Note, one_line
from agentd.memory.service import MemoryService

MAX_NOTE_LENGTH = 2000
MAX_RESULTS = 10
MAX_QUERIES = 6
EXCERPT_LENGTH = 600
MAX_SOURCE_LENGTH = 12_000  # of the one note that `source` names
INDEX_TIMEOUT = 3  # seconds that a turn waits for the index
NO_MATCH = "Nothing matches. Try other words. Tool results are not searched: `grep` the file that a summary names."


class Remember(Arguments):
    """Save one lasting fact, worded to stand alone."""

    note: str = Field(max_length=MAX_NOTE_LENGTH)


class Recall(Arguments):
    """Search your notes and past chats by keywords, or read around a result's `source`."""

    query: str = ""
    also: list[str] = Field([], description="Other wordings")
    source: str | None = None

    @property
    def queries(self) -> list[str]:
        return [query for query in (self.query, *self.also) if query.strip()][:MAX_QUERIES]


def tools(memory: MemoryService, feed: Feed) -> list[Tool[Any]]:
    return [
        Tool(
            "remember",
            Remember,
            partial(remember, memory),
            "keyed",
            offered=lambda scope: scope.private,
            trusted=True,
            target=lambda arguments: "",
            wants_trust=lambda scope, arguments: True,
        ),
        Tool("recall", Recall, partial(recall, memory, feed), "read", trusted=True),
    ]


def remember(memory: MemoryService, context: ToolContext, arguments: Remember) -> str:
    note = one_line(memory.engine.redact(arguments.note))
    if not note:
        raise UserError("The note is empty.")
    return memory.remember(context.ctx, [note], context.scope.exposed)


def recall(memory: MemoryService, feed: Feed, context: ToolContext, arguments: Recall) -> Output:
    only = None if context.scope.private else context.scope.chat
    if arguments.source:
        found = memory.around(arguments.source, only, INDEX_TIMEOUT)
        notes = found.notes
    elif arguments.queries:
        found = memory.search_each(arguments.queries, MAX_RESULTS + 1, only, INDEX_TIMEOUT)
        # Leave out the owner's current message, which would always be the best match.
        here = memory.messages.file(context.scope.chat)
        asked = [message["text"] for message in feed.messages(context.scope.chat, 1) if message["role"] == "user"]
        notes = [note for note in found.notes if not (note.file == here and note.text in asked)][:MAX_RESULTS]
    else:
        raise UserError("Give a `query` or a `source`.")
    lines = [_line(note, arguments) for note in notes] or [NO_MATCH]
    if not found.complete:
        lines.append("The history is still being indexed, so more may be found in a minute.")
    return Output("\n".join(lines), outside=any(note.outside for note in notes))


def _line(note: Note, arguments: Recall) -> str:
    length = MAX_SOURCE_LENGTH if note.source == arguments.source else EXCERPT_LENGTH
    text = words.excerpt(note.text, " ".join(arguments.queries), length)
    return f"[{note.label}] {text}"
