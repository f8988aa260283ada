"""What a provider's error means. Servers word their errors freely, so an error that is not recognised stays open."""

import re

from agentd.llm.provider import Held, Overflow, Rejected, Unavailable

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


class Denied(Held):
    """A 403 or a 404. It may be about the key or the model, or only about something in this request."""


class ServerError(Unavailable):
    """It may be an outage, or only about something in this request."""


class RequestRefused(Rejected):
    """The model answers other requests, so the cause is in the messages of this one."""


UNEXPLAINED = (Rejected, Denied, ServerError)


def classify(model: str, key_name: str, status: int, message: str, body: object, retry_after: str | None) -> Exception:
    """An error inside a stream arrives with status 200."""
    details = f"{message} {body}".lower()
    bad_key = f"The provider refused {key_name} ({message}). Replace it with `agentd secrets set {key_name}`."
    error: Exception
    if OVERFLOW.search(details):
        error = Overflow(f"The conversation does not fit in the window of {model}.")
    elif status == 402 or NO_CREDIT.search(details):
        error = Held(f"The account behind {model} is out of credit or at its limit: {message}")
    elif status == 401 or BAD_KEY.search(details):
        error = Held(bad_key)
    elif status == 403:
        error = Denied(bad_key)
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


def provider_message(error: Exception) -> str:
    """The provider's own words, without the advice that `classify` puts around them."""
    return str(getattr(error, "__notes__", [error])[0])


def _seconds(retry_after: str | None) -> float | None:
    return float(retry_after) if retry_after and retry_after.replace(".", "", 1).isdecimal() else None
