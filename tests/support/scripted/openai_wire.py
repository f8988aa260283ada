"""OpenAI's chat completions: what is refused, and responses whole, streamed and failed."""

import json
import re
import time
import uuid

from tests.support.scripted.model_request import blocks_of
from tests.support.scripted.model_steps import Refusal, pieces, require, signature, tokens
from tests.support.scripted.prompt_cache import block_tokens, canonical

PROVIDER = "openai"
WRONG_KEY = ("Incorrect API key provided.", 401, "invalid_api_key")
PING = ": ping\n\n"
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")
RESPONSES_ONLY = re.compile(r"gpt-(5\.[6-9]|[6-9])")
ROLES = ("system", "developer", "user", "assistant", "tool")
FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


def check(request, endpoint):
    """Return the prompt's size in tokens, or raise `Refusal`."""
    body = request.body
    require(body["messages"], "Invalid 'messages': empty array.")
    require(
        "max_tokens" not in body or not REASONING_MODEL.match(request.model),
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    )
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' is only allowed with 'stream'.")
    require(
        not (body.get("tools") and RESPONSES_ONLY.match(request.model)) or body.get("reasoning_effort") == "none",
        f"Function tools with reasoning_effort are not supported for {request.model} in /v1/chat/completions.",
    )
    if request.images and endpoint.text_only:  # In llama.cpp's words.
        raise Refusal("image input is not supported - hint: you may need to provide the mmproj", 500)
    for message in body["messages"] if request.model.startswith("gemini") else ():
        for first in message.get("tool_calls", [])[:1]:
            require("extra_content" in first, "Function call is missing a thought_signature in functionCall parts.")
    return check_prompt(request, endpoint)


def check_prompt(request, endpoint, media_roles=("user",)):
    require(not (request.images and endpoint.text_only), "Image inputs are not supported by this model.")
    for n, name in enumerate(request.tools):
        require(TOOL_NAME.fullmatch(name), f"Invalid 'tools[{n}].function.name'.")
    size = sum(tokens(canonical(tool)) for tool in request.body.get("tools") or [])
    size += sum(check_message(message, endpoint.max_image_bytes, media_roles) for message in request.messages)
    check_pairing(request.messages)
    if size > endpoint.window:
        raise Refusal(
            f"This model's maximum context length is {endpoint.window} tokens. "
            f"However, your messages resulted in {size} tokens.",
            error_code="context_length_exceeded",
        )
    return size


def check_message(message, max_image_bytes, media_roles):
    role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
    require(role in ROLES, f"Invalid value for 'role': '{role}'.")
    require(content is not None or calls, "Invalid value for 'content': expected a string, got null.")
    require(content != [] and calls != [], "Invalid 'messages': empty array in 'content' or 'tool_calls'.")
    parts = blocks_of(content)
    for part in parts:
        allowed = ("text", "image_url", "input_audio", "file") if role in media_roles else ("text",)
        require(part["type"] in allowed, f"Invalid content type '{part['type']}' for role '{role}'.")
        if part["type"] == "image_url":
            require(len(part["image_url"]["url"].partition(",")[2]) <= max_image_bytes, "The image is too large.")
    size = sum(map(block_tokens, parts))
    for call in calls or []:
        require(isinstance(call["function"]["arguments"], str), "Invalid type for 'arguments': expected a string.")
        size += tokens(call["function"]["name"] + call["function"]["arguments"])
    return size


def check_pairing(messages):
    unanswered = "An assistant message with 'tool_calls' must be followed by tool messages for each 'tool_call_id'."
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in waiting,
                "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.",
            )
            waiting.remove(message["tool_call_id"])
        else:
            require(not waiting, unanswered)
            waiting = {call["id"] for call in message.get("tool_calls") or []}
    require(not waiting, unanswered)


def error_body(error):
    return {"error": {"message": error.message, "type": error.type, "param": None, "code": error.error_code}}


def error_event(error):
    return event(error_body(error))


def describe(model, window):
    return {"id": model, "object": "model", "created": 1767225600, "owned_by": "scripted"}


def whole(request, size, answer, endpoint):
    message = {"role": "assistant", "content": answer.text or None}
    if answer.calls:
        message["tool_calls"] = [
            {"id": new_id("call_"), "type": "function", "function": {"name": call.name, "arguments": call.json}}
            for call in answer.calls
        ]
        if request.model.startswith("gemini"):
            message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": signature(request.model)}}
    prompt_tokens = size if answer.input_tokens is None else answer.input_tokens
    return {
        "id": new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": FINISH_REASONS.get(answer.stop, answer.stop)}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": prompt_tokens + answer.output_tokens,
            "prompt_tokens_details": {"cached_tokens": 0},
        },
    }


def streamed(request, completion, answer):
    """The events up to the first delta, the rest of the content, and the ending."""
    [choice] = completion["choices"]
    envelope = completion | {"object": "chat.completion.chunk"}

    def chunk(delta, finish_reason=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return event(envelope | {"choices": choices, "usage": None})

    reasoning = {name: value for name, value in choice["message"].items() if name.startswith("reasoning")}
    events = [chunk({"role": "assistant", "content": "", **reasoning})]
    events += [chunk({"content": piece}) for piece in pieces(answer.text, answer.deltas)]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        fragments = [call | {"function": call["function"] | {"arguments": ""}}]
        fragments += [{"function": {"arguments": piece}} for piece in pieces(call["function"]["arguments"], 2)]
        place = {"index": 0 if answer.same_index else index}
        events += [chunk({"tool_calls": [place | fragment]}) for fragment in fragments]
    ending = chunk({}, choice["finish_reason"])
    if request.provider == "openrouter" or (request.body.get("stream_options") or {}).get("include_usage"):
        ending += event(envelope | {"choices": []})
    return "".join(events[:2]), "".join(events[2:]), ending + "data: [DONE]\n\n"


def event(data):
    return f"data: {json.dumps(data)}\n\n"


def new_id(prefix):
    return prefix + uuid.uuid4().hex[:24]
