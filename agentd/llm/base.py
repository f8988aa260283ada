"""What every provider offers, and the ways in which it can fail."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from agentd.errors import UserError
from agentd.llm.entries import Reply, Request, WireMessage, paired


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
    """May pass by itself."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Blocked(Exception):
    """Passes only when someone acts: a key, a quota, a cap. The text says how."""


class Overflow(UserError):
    """The request is larger than the model's window."""


class Rejected(UserError):
    """The provider will not take something in the request."""


DEEPEST_ARGUMENTS = 100


def encode_body(
    fields: dict[str, Any],
    model: str,
    request: Request,
    encode: Callable[[WireMessage, str], list[dict[str, Any]]],
) -> bytes:
    """The JSON of a request, with each message encoded only the first time that it is sent."""
    parts = []
    for message in paired(request.entries):
        # Kept on the last result, so that a stand-in for a missing one is never remembered.
        wire = (message.results[-1] if message.results else message.entry).wire
        if model not in wire:
            try:
                wire[model] = to_json(encode(message, model))[1:-1]
            except FileNotFoundError as error:
                raise Rejected(f"The attached file {error.filename} is gone.") from None
        parts.append(wire[model])
    return b"".join((to_json(fields)[:-1], b',"messages":[', b",".join(parts), b"]}"))


def parse_arguments(text: str) -> dict[str, Any] | str:
    """The text itself, unless it is an object that the transcript can store and read back."""
    try:
        arguments = from_json(text or "{}", allow_inf_nan=False)
    except (ValueError, TypeError):
        return text
    return arguments if isinstance(arguments, dict) and _depth(arguments) <= DEEPEST_ARGUMENTS else text


def _depth(value: Any) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inside), default=0)
