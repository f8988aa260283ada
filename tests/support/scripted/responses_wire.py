"""OpenAI's Responses API."""

import json
import time

from tests.support.scripted import openai_wire
from tests.support.scripted.model_steps import REASONING, pieces, require, signature
from tests.support.scripted.openai_wire import new_id

PROVIDER = "responses"
WRONG_KEY, PING, error_body = openai_wire.WRONG_KEY, openai_wire.PING, openai_wire.error_body


def as_chat(body):
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": parts(item["output"])})
        elif kind == "message":
            messages.append({"role": item["role"], "content": parts(item["content"])})
        elif kind == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": item})
    return messages


def parts(content):
    if isinstance(content, str):
        return content
    kinds = {"input_text": "text", "output_text": "text", "input_image": "image_url", "input_file": "file"}
    return [part | {"type": kinds[part["type"]], "image_url": {"url": part.get("image_url")}} for part in content]


def check(request, endpoint):
    body, items = request.body, request.body["input"]
    for name in ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort"):
        require(name not in body, f"Unknown parameter: '{name}'.")
    require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value.")
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            require(
                item.get("encrypted_content") or body.get("store", True),
                f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false.",
            )
            require(
                item.get("encrypted_content") in (None, signature(request.model)),
                f"The encrypted content for item {item['id']} could not be verified.",
            )
            require(
                following.get("id"),
                f"Item '{item['id']}' of type 'reasoning' was provided without its required following item.",
            )
    return openai_wire.check_prompt(request, endpoint, media_roles=("user", "tool"))


def error_event(error):
    return event("error", code=error.error_code or error.type, message=error.message, param=None)


def whole(request, size, answer, endpoint):
    output = []
    if answer.thinking:
        summary = [{"type": "summary_text", "text": REASONING}]
        output.append({"type": "reasoning", "id": new_id("rs_"), "summary": summary})
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            output[0]["encrypted_content"] = signature(request.model)
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": content})
    for call in answer.calls:
        ids = {"id": new_id("fc_"), "call_id": new_id("call_")}
        output.append({"type": "function_call", **ids, "name": call.name, "arguments": call.json})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(
        openai_wire.FINISH_REASONS.get(answer.stop)
    )
    size = size if answer.input_tokens is None else answer.input_tokens
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.model,
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": [item | {"status": "completed"} for item in output],
        "usage": {
            "input_tokens": size,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": size // 2 * endpoint.cache_writes},
            "output_tokens": answer.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": size + answer.output_tokens,
        },
    }


def streamed(request, response, answer):
    """The events up to the first delta, the rest of the content, and the ending."""
    begun = response | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    events, first = [event("response.created", response=begun)], None
    for index, item in enumerate(response["output"]):
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "reasoning":
            empty, place = {"summary": [], "encrypted_content": None}, place | {"summary_index": 0}
            deltas = [
                event("response.reasoning_summary_part.added", **place, part={"type": "summary_text", "text": ""}),
                event("response.reasoning_summary_text.delta", **place, delta=REASONING),
            ]
        elif item["type"] == "message":
            empty, texts = {"content": []}, pieces(answer.text, answer.deltas)
            deltas = [event("response.output_text.delta", **place, content_index=0, delta=text) for text in texts]
        else:
            empty, texts = {"arguments": ""}, pieces(item["arguments"], 2)
            deltas = [event("response.function_call_arguments.delta", **place, delta=text) for text in texts]
        events.append(event("response.output_item.added", output_index=index, item=item | empty))
        if item["type"] != "reasoning":
            first = first or len(events) + 1
        events += [*deltas, event("response.output_item.done", output_index=index, item=item)]
    ending = event(f"response.{response['status']}", response=response)
    return "".join(events[: first or 1]), "".join(events[first or 1 :]), ending


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, 'sequence_number': 0, **fields})}\n\n"
