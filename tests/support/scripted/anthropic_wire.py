"""Anthropic's responses: whole, streamed and failed."""

import json
import uuid

from tests.support.scripted import anthropic_rules
from tests.support.scripted.model_steps import pieces
from tests.support.scripted.prompt_cache import input_usage

PROVIDER = "anthropic"
WRONG_KEY = ("invalid x-api-key", 401)
PING = 'event: ping\ndata: {"type": "ping"}\n\n'

check = anthropic_rules.check


def error_body(error):
    details = {"details": {"error_code": error.error_code}} if error.error_code else {}
    return {"type": "error", "error": {"type": error.type, "message": error.message, **details}}


def error_event(error):
    return event(**error_body(error))


def describe(model, window):
    return {
        "type": "model",
        "id": model,
        "display_name": model,
        "created_at": "2026-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": window,
        "max_tokens": 128_000,
    }


def whole(request, prompt, answer, endpoint):
    content = []
    if answer.thinking:
        content.append({"type": "thinking", "thinking": "", "signature": anthropic_rules.sign(request.model, prompt)})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        content.append({"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": call.arguments})
    if answer.stop == "pause_turn":
        endpoint.paused.add(prompt.digest)
    usage = endpoint.cache.use(prompt) if answer.input_tokens is None else input_usage(answer.input_tokens, 0, {})
    refusal = {"type": "refusal", "category": None, "explanation": "Scripted refusal"}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": answer.stop,
        "stop_sequence": None,
        "stop_details": refusal if answer.stop == "refusal" else None,
        "usage": usage | {"output_tokens": answer.output_tokens},
    }


def streamed(request, message, answer):
    """The events up to the first delta, the rest of the content, and the ending."""
    stop = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
    opening = message | dict.fromkeys(stop) | {"content": [], "usage": message["usage"] | {"output_tokens": 1}}
    events, first = [event("message_start", message=opening)], None
    for index, block in enumerate(message["content"]):
        empty, deltas = split(block, answer.deltas)
        events.append(event("content_block_start", index=index, content_block=block | empty))
        if block["type"] != "thinking":
            first = first or len(events) + 1
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    ending = event("message_delta", delta=stop, usage={"output_tokens": answer.output_tokens}) + event("message_stop")
    return "".join(events[: first or 1]), "".join(events[first or 1 :]), ending


def split(block, count):
    if block["type"] == "thinking":
        return {"signature": ""}, [{"type": "signature_delta", "signature": block["signature"]}]
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(block["text"], count)]
    arguments = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(arguments, 2)]


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def new_id(kind):
    return f"{kind}_{uuid.uuid4().hex[:24]}"
