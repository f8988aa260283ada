"""What a provider's error means.

Servers word their errors freely and disagree on the status, so the cause of one that is not recognised is found by
trying other requests.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from agentd.llm.base import Blocked, Overflow, Rejected, Unavailable
from agentd.llm.entries import Reply, Request, UserEntry

OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|exceed_context_size|context_length_exceeded|maximum (context|prompt) length"
    r"|context (size|length|window) (has been |was |is )?exceeded|exceeds? [\w' ]{0,30}context (size|length|window)"
    r"|input token count .{0,30}exceeds|exceeded model token limit|request too large for"
)
NO_CREDIT = re.compile(
    r"credit balance is too low|spend[_ ]limit|usage limits|insufficient[_ ](quota|balance|credits)|billing_hard_limit"
)
BAD_KEY = re.compile(r"api[_ ]key[_ ](is )?(not valid|invalid|expired)|anthropic-workspace-id")
BUSY = re.compile(r"overloaded|rate[_ ]limit")
BUSY_STATUSES = (408, 409, 429, 503, 504, 529)


class BadKey(Blocked):
    pass


class Denied(Blocked):
    """A 403 or a 404. It may be about the key or the model, or only about something in this request."""


class ServerError(Unavailable):
    """It may be an outage, or only about something in this request."""


class RequestRefused(Rejected):
    """The model answers other requests, so the cause is in the messages of this one."""


UNEXPLAINED = (Rejected, Denied, ServerError)
Send = Callable[[Request, Callable[[str], object]], Reply]  # one call to one model, with a listener for its text
GREETING = [UserEntry(text="Say OK.")]


class _Answering(Exception):
    """Ends a trial call at its first words."""


def classify(model: str, key_name: str, status: int, message: str, body: object, retry_after: str | None) -> Exception:
    """An error inside a stream arrives with status 200."""
    details = f"{message} {body}".lower()
    bad_key = f"The provider refused {key_name} ({message}). Replace it with `agentd secrets set {key_name}`."
    error: Exception
    if OVERFLOW.search(details):
        error = Overflow(f"The conversation does not fit in the window of {model}.")
    elif status == 402 or NO_CREDIT.search(details):
        error = Blocked(f"The account behind {model} is out of credit or at its limit: {message}")
    elif status == 401 or BAD_KEY.search(details):
        error = BadKey(bad_key)
    elif status == 403:
        error = Denied(bad_key if key_name else f"The provider denies access to {model} ({message}).")
    elif status == 404:
        error = Denied(f"The provider does not know the model {model} ({message}). Choose another with /model.")
    elif status in BUSY_STATUSES:
        error = Unavailable(f"{model} is unavailable: {message}", _seconds(retry_after))
    elif status == 200 or status >= 500:
        kind = Unavailable if retry_after or BUSY.search(details) else ServerError
        error = kind(f"{model} is unavailable: {message}", _seconds(retry_after))
    else:
        error = Rejected(f"{model} refused the request: {message}")
    error.add_note(message)
    return error


def explain_refusal(model: str, send: Send, request: Request, refusal: Exception) -> Exception:
    """`RequestRefused` if the messages are the cause, and otherwise the model's own error."""
    message = getattr(refusal, "__notes__", [refusal])[0]  # without the advice that `classify` put around it
    reason = str(refusal) if isinstance(refusal, Rejected) else f"{model} refused the request: {message}"
    if accepts(send, replace(request, entries=GREETING)):
        # An outage may have ended in the meantime.
        is_over = isinstance(refusal, ServerError) and accepts(send, request)
        return Unavailable(str(refusal), retry_after=0) if is_over else RequestRefused(reason)
    # A model that refuses only these tools or instructions must stay open to work that has others.
    if isinstance(refusal, Denied) and accepts(send, Request([], GREETING, max_tokens=request.max_tokens)):
        return Rejected(reason)
    return refusal


def accepts(send: Send, request: Request) -> bool:
    """Whether the model starts to answer. The answer is thrown away."""

    def stop(_: str) -> None:
        raise _Answering

    try:
        send(request, stop)
    except _Answering:
        pass
    except UNEXPLAINED:
        return False
    return True


def _seconds(retry_after: str | None) -> float | None:
    return float(retry_after) if retry_after and retry_after.replace(".", "", 1).isdecimal() else None
