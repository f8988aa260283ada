"""The provider-neutral transcript, and the request made from it."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeGuard

from pydantic import BaseModel, Field

Origin = Literal["owner", "system", "agent", "outside"]
CHARACTERS_PER_TOKEN = 3.5
MEDIA_TOKENS = 1600
MAX_EARLIER_LENGTH = 12_000  # characters of the owner's earlier messages that are kept word for word
MAX_EARLIER_MESSAGE_LENGTH = 3000


class Media(BaseModel, frozen=True):
    """A picture or a PDF, kept in a file that never changes."""

    type: str
    path: Path

    def base64(self) -> str:
        return base64.b64encode(self.path.read_bytes()).decode()


class Call(BaseModel, frozen=True):
    id: str
    name: str
    arguments: dict[str, Any] | str  # text only if the model wrote something other than a JSON object

    @property
    def object(self) -> dict[str, Any]:
        return self.arguments if isinstance(self.arguments, dict) else {}


class BaseEntry(BaseModel, frozen=True):
    text: str = ""
    origin: Origin = "system"
    media: tuple[Media, ...] = ()
    exposed: bool = False  # untrusted, though not marked for the model as a stranger's text
    refused: bool = False  # the model refused its content, which was moved to a file

    def but(self, **changes: Any) -> Self:
        """A changed copy, without the cached encodings."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)

    @property
    def exposes(self) -> bool:
        return self.exposed or self.origin == "outside"

    @property
    def shown(self) -> str:
        """The text as the model gets it."""
        if self.origin != "outside":
            return self.text
        return f"<outside>\n{self.text.replace('</outside', '<∕outside')}\n</outside>"  # noqa: RUF001

    @cached_property
    def encodings(self) -> dict[str, bytes]:
        """Its encoding for each model. Entries never change, so a long history is encoded only once."""
        return {}

    @cached_property
    def size(self) -> int:
        """A rough count of tokens, for what the provider has not counted yet."""
        length = len(self.model_dump_json(include={"text", "notes", "calls"}).encode())
        return int(length / CHARACTERS_PER_TOKEN) + MEDIA_TOKENS * len(self.media)


class UserEntry(BaseEntry, frozen=True):
    """Anything sent in the user role: a person's message, a wake-up, a notice, a summary."""

    role: Literal["said"] = "said"
    # A quote is someone else's text that a message forwards, and a briefing holds a goal's instructions.
    kind: Literal["message", "summary", "quote", "briefing"] = "message"
    at: float = 0
    sender: Literal["owner", "guest", "system"] = "system"
    wakes: bool = False  # it needs a reply
    goal: str | None = None  # the goal that it is about
    notes: str = ""  # the time, and what changed since the system prompt was frozen
    sections: dict[str, str] = {}  # the new text of the parts of the system prompt that `notes` reports on
    recalled: tuple[str, ...] = ()  # the trusted notes from the memory that `notes` holds
    earlier: tuple[str, ...] = ()  # of a summary: the newest of the owner's messages that it replaces


class Reply(BaseEntry, frozen=True):
    role: Literal["reply"] = "reply"
    origin: Origin = "agent"
    calls: tuple[Call, ...] = ()
    stop: Literal["end", "pause", "length", "refusal"] = "end"
    model: str = ""
    native: tuple[dict[str, Any], ...] = ()  # Claude's own blocks, valid only while the earlier history is unchanged
    state: tuple[dict[str, Any], ...] = ()  # other providers' reasoning and signatures, which outlast pruning
    tokens: int = 0  # the provider's count of the context, this reply included
    run: str = ""
    at: float = 0

    def but(self, **changes: Any) -> Self:
        """The provider's copy of a reply is dropped when the reply is rewritten, or the old words would come back."""
        is_rewritten = any(changes.get(name, old) != old for name, old in (("text", self.text), ("calls", self.calls)))
        return super().but(**{"state": (), **changes} if is_rewritten else changes)


class Result(BaseEntry, frozen=True):
    role: Literal["result"] = "result"
    call: str = ""
    error: bool = False
    path: Path | None = None  # where the full text is, if this one was shortened
    final: Any = None  # set by a tool whose call is the answer and ends the work


Entry = Annotated[UserEntry | Reply | Result, Field(discriminator="role")]


def is_owners(entry: Entry) -> TypeGuard[UserEntry]:
    """Whether the owner wrote it. A tap on a label that an untrusted call wrote is theirs only to send."""
    return entry.role == "said" and entry.origin == "owner" and not entry.exposed


def briefing_of(goal: str | None, entries: Sequence[Entry]) -> UserEntry | None:
    """The newest instructions for this goal."""
    said = (entry for entry in reversed(entries) if entry.role == "said")
    return next((entry for entry in said if entry.kind == "briefing" and entry.goal == goal), None)


def owner_messages(entries: Sequence[Entry]) -> list[str]:
    """The newest of the owner's messages that fit the limit, also from behind a summary. The oldest comes first."""
    texts: list[str] = []
    for entry in entries:
        if entry.role == "said":
            texts += [entry.text[:MAX_EARLIER_MESSAGE_LENGTH]] if is_owners(entry) else entry.earlier
    fitting = sum(length <= MAX_EARLIER_LENGTH for length in accumulate(map(len, reversed(texts))))
    return texts[len(texts) - fitting :]


class ToolSpec(BaseModel, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Request:
    system: Sequence[str]  # the part that conversations share comes first, so that they share its cache too
    entries: Sequence[Entry]
    tools: Sequence[ToolSpec] = ()
    cache: Literal["1h", "5m"] | None = None
    max_tokens: int = 32_000
    effort: str | None = None

    @property
    def size(self) -> int:
        """A rough count of tokens."""
        length = sum(map(len, self.system)) + sum(len(tool.model_dump_json()) for tool in self.tools)
        return int(length / CHARACTERS_PER_TOKEN) + sum(entry.size for entry in self.entries)


@dataclass(slots=True)  # frozen ones are slower to make, and every call makes one for each entry
class WireMessage:
    """One message on the wire: what someone said, or a reply with exactly one result for each of its calls."""

    entry: UserEntry | Reply
    results: Sequence[Result] = ()


def paired(entries: Sequence[Entry]) -> list[WireMessage]:
    """The view that every provider accepts, whatever crash or interruption shaped the transcript."""
    messages: list[WireMessage] = []
    results: dict[str, Result] = {}
    for entry in reversed(entries):
        if entry.role == "result":  # `isinstance` is slow on pydantic's classes
            results[entry.call] = entry
        elif entry.role == "reply" and entry.calls:
            messages.append(WireMessage(entry, [results.get(call.id) or _missing(call) for call in entry.calls]))
        elif entry.text.strip() or entry.media:
            messages.append(WireMessage(entry))
    if not messages or isinstance(messages[-1].entry, Reply):
        messages.append(WireMessage(UserEntry(text="(The conversation goes on.)")))
    return messages[::-1]


def _missing(call: Call) -> Result:
    return Result(call=call.id, text="This call has no result. It may or may not have run.", error=True)
