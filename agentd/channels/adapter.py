"""What a chat platform has to provide. An `address` is a chat's id, then `:` and a topic's or thread's if in one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel
from redis import RedisError

from agentd.errors import UserError, explain
from agentd.loop.core import Core
from agentd.loop.models import Button

if TYPE_CHECKING:
    from agentd.channels.service import ChannelService

Part = TypeVar("Part")
Verdict = Literal["new", "repeated", "refused"]


class Unavailable(UserError):
    """An outage, or a rate limit that ends `after` so many seconds."""

    def __init__(self, reason: str, after: float | None = None) -> None:
        super().__init__(reason)
        self.after = after


def retry_after(error: UserError) -> float | None:
    """The seconds until a rate limit ends, if the error is one."""
    return error.after if isinstance(error, Unavailable) else None


@contextmanager
def skipping_unreadable() -> Iterator[None]:
    """Logs and skips an event that cannot be parsed. Left unacknowledged, it would block all later ones."""
    try:
        yield
    except (RedisError, OSError):
        raise
    except Exception:
        logging.getLogger(__name__).exception("Skipping an event that cannot be read")


class Attachment(BaseModel, frozen=True):
    name: str
    reference: str  # what `Channel.fetch` takes
    kind: Literal["file", "voice", "quote"] = "file"
    quoted: bool = False  # it belongs to the message that is replied to


class Message(BaseModel, frozen=True):
    id: str  # a repeated id at the same address is the same message
    address: str
    user: str
    name: str
    text: str = ""  # a chat command is spelled `/name`
    private: bool = True  # False in a group
    quoted: str = ""
    quotes_me: bool = False  # what it quotes is a message of the bot's
    attachments: tuple[Attachment, ...] = ()
    forwarded: bool = False  # so its voice notes are not the sender's words
    tapped: bool = False  # the text is a button's command
    unfinished: bool = False  # more of it may follow, as in an album
    unreadable: str = ""  # what it holds that cannot be read, such as "story". The sender is told.
    position: float | None = None  # grows with each message in its chat, as does what `Channel.send` returns
    sent_at: float | None = None  # by the platform's clock


class Port(Protocol):
    """What `Channel.listen` hands its messages to."""

    async def accept(self, message: Message, sync: bool = True) -> Verdict:
        """Store a message that is addressed to the bot. Acknowledge it only after this has returned.

        Messages that are acknowledged together can share a sync: pass `sync=False`, and first await `confirm`.
        """

    async def confirm(self) -> None:
        """Wait until the messages that were accepted with `sync=False` are on disk."""

    async def connected(self) -> None:
        """Say that messages are getting through."""

    def soon(self, work: Coroutine[Any, Any, object]) -> None:
        """Start a background call, such as a reaction. Nothing waits for it, and its failure is only logged."""


class Channel(ABC, Generic[Part]):
    """Made and used on the gateway's event loop. Methods without a body are optional."""

    channels: "ChannelService"  # owners and groups; set once the adapter is made

    def __init__(self, app: Core) -> None:
        self.app = app

    @abstractmethod
    async def listen(self, port: Port) -> None:
        """Receive until the connection fails or stops responding, then raise. It is called again."""

    @abstractmethod
    def split(self, markdown: str) -> list[Part]:
        """Messages in the platform's markup that fit its limits and ping nobody."""

    @abstractmethod
    async def send(self, address: str, part: Part, buttons: Sequence[Button] = ()) -> float | None:
        """Returns the new message's position in its chat, if the platform has such a thing."""

    async def mark_answered(self, address: str, position: float, part: Part, outcome: str) -> None:
        """Replace the buttons of the message at this position, whose text is `part`, with the outcome."""

    async def send_file(self, address: str, name: str, content: bytes) -> None:
        raise UserError("This channel takes no files.")

    async def fetch(self, attachment: Attachment) -> bytes:
        raise UserError("This channel gives no files.")

    async def acknowledge(self, message: Message) -> None:
        """Show the sender that the message arrived."""

    async def typing(self, address: str) -> None:
        """Called every few seconds during a turn."""

    async def preview(self, address: str, part: Part, id: str | None) -> str | None:
        """Show an unfinished reply, by editing the message `id` if given. Returns the id of the message used."""

    async def finish(self, address: str, part: Part, id: str) -> bool:
        """Turn a preview into the reply. False has it sent anew, and the preview removed."""
        await self.preview(address, part, id)
        return True

    async def delete(self, address: str, id: str) -> None:
        """Remove a preview."""

    def respell(self, answer: str) -> str:
        """Rewrite the chat commands in one of agentd's notices the way they are typed on this platform."""
        return answer

    def pace(self, address: str) -> float:
        """The seconds between previews."""
        return 1.5

    def diagnose(self, error: Exception) -> UserError:
        """`Unavailable` for an error that may pass. Any other is permanent."""
        return Unavailable(explain(error)) if isinstance(error, OSError) else UserError(explain(error))
