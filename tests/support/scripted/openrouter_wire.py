"""OpenRouter's chat completions."""

from tests.support.scripted import openai_wire
from tests.support.scripted.model_steps import REASONING, Refusal, require, signature, tokens
from tests.support.scripted.openai_wire import event, streamed

__all__ = ["streamed"]
PROVIDER = "openrouter"
WRONG_KEY = ("No auth credentials found", 401)
PING = ": OPENROUTER PROCESSING\n\n"
COST = 0.0125  # Dollars, of every call.


def check(request, endpoint):
    if request.images and endpoint.text_only:
        raise Refusal("No endpoints found that support image input", 404)
    for message in request.messages:
        for detail in message.get("reasoning_details", ()):
            require(detail.get("signature") == signature(request.model), "Invalid `signature` in `thinking` block")
    require(request.raw.count(b'"cache_control"') <= 4, "A maximum of 4 blocks with cache_control may be provided.")
    return openai_wire.check(request, endpoint)


def error_body(error):
    return {"error": {"code": error.status, "message": error.message}}


def error_event(error):
    return event(error_body(error) | {"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "error"}]})


def whole(request, size, answer, endpoint):
    completion = openai_wire.whole(request, size, answer, endpoint) | {"provider": "Scripted"}
    if answer.thinking:
        detail = {"type": "reasoning.text", "text": REASONING, "format": "anthropic-claude-v1", "index": 0}
        details = [detail | {"signature": signature(request.model)}]
        completion["choices"][0]["message"] |= {"reasoning": REASONING, "reasoning_details": details}
    usage = completion["usage"]
    usage["cost"] = COST
    # Claude is cached only when asked. Of a real cache's hits, only that on the system prompt is imitated.
    if "claude" in request.model and b'"cache_control"' in request.raw and answer.input_tokens is None:
        read = tokens(request.system) if request.system in endpoint.cached_systems else 0
        endpoint.cached_systems.add(request.system)
        usage["prompt_tokens_details"] = {"cached_tokens": read, "cache_write_tokens": size - read}
    return completion
