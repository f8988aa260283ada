"""What a scripted model can be told to do: answer, call tools or fail."""

import hashlib
import itertools
import json
import threading
from dataclasses import dataclass, replace

REASONING = "Let me reason privately."
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict | str  # A string is streamed as it stands, so it can be broken JSON.

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple[Call, ...] = ()
    stop_reason: str | None = None  # Anthropic's spelling; follows from `calls` when unset.
    thinking: bool = True
    delay: float = 0  # Seconds before the first byte.
    deltas: int = 1  # Pieces that the text streams in.
    gate: threading.Event | None = None  # Awaited after the first delta.
    cut: str | None = None  # "close" or "break", just before the stop reason.
    same_index: bool = False  # Chat completions give every call the index 0.
    input_tokens: int | None = None  # Reported instead of the counted prompt, with nothing cached.

    def but(self, **changes):
        return replace(self, **changes)

    @property
    def stop(self):
        return self.stop_reason or ("tool_use" if self.calls else "end_turn")

    @property
    def output_tokens(self):
        return max(1, tokens(self.text + "".join(call.name + call.json for call in self.calls)))


@dataclass(frozen=True)
class Error:
    status: int
    type: str
    message: str
    retry_after: float | None = None
    error_code: str | None = None
    mid_stream: bool = False


class Refusal(Exception):
    """The request breaks a rule of the real service."""

    def __init__(self, message, status=400, error_code=None):
        super().__init__(message)
        self.error = error(status, message=message, error_code=error_code)


def require(condition, message):
    if not condition:
        raise Refusal(message)


def say(text, **answer_fields):
    return Answer(text, **answer_fields)


def call(name, /, **arguments):
    return Answer(calls=(Call(name, arguments),))


def calls(*answers, **answer_fields):
    """Several tool calls in one response."""
    return Answer(calls=tuple(call for answer in answers for call in answer.calls), **answer_fields)


def error(status, type=None, message="Scripted failure", retry_after=None, error_code=None, mid_stream=False):
    """An error response. `type` defaults to the one that goes with the status."""
    return Error(status, type or ERROR_TYPES.get(status, "api_error"), message, retry_after, error_code, mid_stream)


def in_turn(*steps):
    """A step that gives each request the next of `steps`, then repeats the last."""
    turns = itertools.count()
    return lambda request: steps[min(next(turns), len(steps) - 1)]


def signature(model):
    """What a model signs its reasoning with. It is valid base64."""
    return hashlib.sha256(model.encode()).hexdigest()


def tokens(text):
    return (len(text) + 3) // 4


def pieces(text, count):
    """Split `text` into at most `count` pieces, none of them empty."""
    count = min(count, len(text))
    return [text[len(text) * n // count : len(text) * (n + 1) // count] for n in range(count)]
