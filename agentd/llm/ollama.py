"""Ollama drops the oldest messages of a prompt that is longer than its small default context, and says nothing.

Its OpenAI-style API cannot ask for a larger one. So each model is called through a copy that has `num_ctx` set, which
takes no disk space, and a prompt that would not fit is never sent.
"""

import logging
import re
from functools import cache
from typing import Any

from agentd.llm.base import Blocked, Overflow, Unavailable
from agentd.llm.entries import Request
from agentd.storage import network

COPY_MARK = "-agentd-"
PROMPT_SHARE = 0.85  # the rest is for the answer, and for the error in our count
TIMEOUT = 30
log = logging.getLogger(__name__)


def installed(url: str) -> list[str]:
    names = [model["model"] for model in _request(url, "tags").get("models", [])]
    return [name for name in names if COPY_MARK not in name]


def model_for(url: str, name: str, context: int, request: Request) -> str:
    """The name under which to send this request."""
    copy, context = _copy(url, name, context)
    if request.size > context * PROMPT_SHARE:
        raise Overflow(f"The conversation does not fit in the window of {name}, which is {context:,} tokens.")
    return copy


@cache
def _copy(url: str, name: str, context: int) -> tuple[str, int]:
    """The copy's name, and its context: the one asked for, or the model's own limit if that is less."""
    shown = _request(url, "show", {"model": name})
    if re.search(r"model .* not found", str(shown.get("error"))):
        raise Blocked(f"Ollama does not have {name}. Run `ollama pull {name}`, or choose another with /model.")
    limits = [value for key, value in shown.get("model_info", {}).items() if key.endswith(".context_length")]
    context = min([context, *limits])
    if not limits or shown.get("remote_host"):
        # Ollama's cloud sets the context itself, and a gateway may pass on only the OpenAI-style API.
        log.warning("The context of %s could not be set, so it is left to Ollama", name)
        return name, context
    base, _, tag = name.partition(":")
    copy = f"{base}:{tag or 'latest'}{COPY_MARK}{context}"
    fields = {"model": copy, "from": name, "parameters": {"num_ctx": context}, "stream": False}
    if (created := _request(url, "create", fields)).get("status") != "success":
        raise Blocked(f"Ollama could not give {name} a context of {context:,} tokens: {created.get('error')}.")
    return copy, context


def _request(url: str, path: str, body: object = None) -> dict[str, Any]:
    """A call to Ollama's own API. An error comes back as the field `error`."""
    import httpx2

    root = url.removesuffix("/v1")
    try:
        with httpx2.Client(timeout=TIMEOUT, **network.client_options(root)) as client:
            return dict(client.request("POST" if body else "GET", f"{root}/api/{path}", json=body).json())
    except httpx2.HTTPError as error:
        raise Unavailable(f"Cannot reach Ollama at {root}: {error}.") from None
    except ValueError:
        return {"error": "the answer was not Ollama's"}
