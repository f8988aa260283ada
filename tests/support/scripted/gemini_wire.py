"""Google's Gemini API."""

import base64
import json
import re

from tests.support.scripted.model_steps import REASONING, Refusal, pieces, require, signature, tokens
from tests.support.scripted.openai_wire import event, new_id
from tests.support.scripted.prompt_cache import canonical

PROVIDER = "gemini"
WRONG_KEY = ("API key not valid. Please pass a valid API key.", 400)
PING = "\n"
TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
PLACEHOLDER = b"skip_thought_signature_validator"  # Documented for calls that another model made.
STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
FINISH_REASONS = {"max_tokens": "MAX_TOKENS", "model_context_window_exceeded": "MAX_TOKENS", "refusal": "SAFETY"}
IMAGE_TOKENS = 258


def as_chat(body):
    messages = [{"role": "system", "content": part["text"]} for part in system_parts(body)]
    for content in body["contents"]:
        blocks = []
        for part in content["parts"]:
            if result := part.get("functionResponse"):
                texts = [{"type": "text", "text": str(value)} for value in result["response"].values()]
                images = [{"type": "image"} for _ in result.get("parts", ())]
                messages.append({"role": "tool", "content": texts + images})
            elif "inlineData" in part:
                blocks.append({"type": "image"})
            elif "text" in part and not part.get("thought"):
                blocks.append({"type": "text", "text": part["text"]})
        if blocks or content["role"] == "model":
            messages.append({"role": "assistant" if content["role"] == "model" else "user", "content": blocks})
    return messages


def system_parts(body):
    return body.get("systemInstruction", {}).get("parts", [])


def having(name, content):
    return [part for part in content["parts"] if name in part]


def check(request, endpoint):
    contents = request.body["contents"]
    for name in request.tools:
        require(TOOL_NAME.fullmatch(name), "Invalid function name.")
    waiting = 0
    for content in contents:
        require(content["role"] in ("user", "model"), "Please use a valid role: user, model.")
        require(content["parts"], "contents.parts must not be empty.")
        require(
            len(having("functionResponse", content)) == waiting,
            "Please ensure that the number of function response parts is equal to the number of function call parts "
            "of the function call turn.",
        )
        waiting = len(having("functionCall", content))
        for part in having("thoughtSignature", content):
            given = part["thoughtSignature"]
            is_valid = given == signature(request.model) or base64.urlsafe_b64decode(given) == PLACEHOLDER
            require(is_valid, "Corrupted thought signature.")
    require(contents[-1]["role"] == "user", "Please ensure that multiturn requests end with a user role.")
    for content in reversed(contents):  # Only the current turn is held to this.
        if content["role"] == "user" and not having("functionResponse", content):
            break
        for first in having("functionCall", content)[:1]:
            require("thoughtSignature" in first, "Function call is missing a thought_signature in functionCall parts.")
    if request.images and endpoint.text_only:
        raise Refusal("Image input modality is not enabled for this model")
    size = tokens(request.system + request.text + canonical(request.body.get("tools"))) + IMAGE_TOKENS * request.images
    require(
        size <= endpoint.window,
        f"The input token count ({size}) exceeds the maximum number of tokens allowed ({endpoint.window}).",
    )
    return size


def error_body(error):
    status = STATUSES.get(error.status, "UNAVAILABLE")
    return {"error": {"code": error.status, "message": error.message, "status": status}}


def error_event(error):
    return event(error_body(error))


def whole(request, size, answer, endpoint):
    parts = [{"text": piece} for piece in pieces(answer.text, answer.deltas)]
    calls = [{"functionCall": {"name": call.name, "args": json.loads(call.json)}} for call in answer.calls]
    for first in calls[:1]:
        first["thoughtSignature"] = signature(request.model)
    thoughts = [{"text": REASONING, "thought": True}] if answer.thinking else []
    size = size if answer.input_tokens is None else answer.input_tokens
    content = {"role": "model", "parts": thoughts + parts + calls}
    return {
        "responseId": new_id(""),
        "modelVersion": request.model,
        "candidates": [{"content": content, "finishReason": FINISH_REASONS.get(answer.stop, "STOP")}],
        "usageMetadata": {
            "promptTokenCount": size,
            "candidatesTokenCount": answer.output_tokens,
            "totalTokenCount": size + answer.output_tokens,
        },
    }


def streamed(request, response, answer):
    """The events up to the first delta, the rest of the content, and the ending."""
    [candidate] = response["candidates"]
    so_far = {"promptTokenCount": response["usageMetadata"]["promptTokenCount"]}
    events = [
        event(response | {"candidates": [{"content": {"role": "model", "parts": [part]}}], "usageMetadata": so_far})
        for part in candidate["content"]["parts"]
    ]
    last = candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}
    first = 2 if answer.thinking else 1
    return "".join(events[:first]), "".join(events[first:]), event(response | {"candidates": [last]})
