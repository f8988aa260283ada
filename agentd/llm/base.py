"""What every provider offers, and the ways in which it can fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from agentd.errors import UserError
from agentd.llm.entries import Reply, Request, WireMessage, paired

MAX_ARGUMENT_DEPTH = 100


@dataclass
class Usage:
    input: int = 0  # not counting cached tokens
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # part of `cache_write`
    output: int = 0
    dollars: float | None = None  # the cost, if the provider reported one

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output


class Provider(Protocol):
    async def stream(self, model: str, request: Request, on_text: Callable[[str], object], usage: Usage) -> Reply:
        """Fills in `usage` as it goes, so that an aborted call is metered too."""


class Unavailable(Exception):
    """A temporary failure, worth retrying."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Blocked(Exception):
    """A failure that lasts until someone fixes a key, a quota or a cap. The message says how."""


class Overflow(UserError):
    """The request is larger than the model's window."""


class Rejected(UserError):
    """The provider will not take something in the request."""


def encode_body(
    fields: dict[str, Any],
    model: str,
    request: Request,
    encode: Callable[[WireMessage, str], list[dict[str, Any]]],
) -> bytes:
    """The JSON of a request, with each message encoded only the first time that it is sent."""
    parts = []
    for message in paired(request.entries):
        # Cached on the last result, so that the placeholder for a missing result is never cached.
        encodings = (message.results[-1] if message.results else message.entry).encodings
        if model not in encodings:
            try:
                encodings[model] = to_json(encode(message, model))[1:-1]
            except FileNotFoundError as error:
                raise Rejected(f"The attached file {error.filename} is gone.") from None
        parts.append(encodings[model])
    return b"".join((to_json(fields)[:-1], b',"messages":[', b",".join(parts), b"]}"))


def parse_arguments(text: str) -> dict[str, Any] | str:
    """The parsed object if the transcript can store it and read it back, and otherwise the text itself."""
    try:
        arguments = from_json(text or "{}", allow_inf_nan=False)
    except (ValueError, TypeError):
        return text
    return arguments if isinstance(arguments, dict) and _depth(arguments) <= MAX_ARGUMENT_DEPTH else text


def _depth(value: Any) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inside), default=0)
