"""DeepSeek's chat completions, in its default thinking mode."""

from tests.support.scripted import openai_wire
from tests.support.scripted.model_steps import REASONING, require, signature
from tests.support.scripted.openai_wire import PING, WRONG_KEY, error_body, error_event, streamed

__all__ = ["PING", "WRONG_KEY", "error_body", "error_event", "streamed"]
PROVIDER = "deepseek"


def check(request, endpoint):
    require(
        not (request.images and endpoint.text_only),
        "Failed to deserialize the JSON body into the target type: unknown variant `image_url`, expected `text`",
    )
    for message in request.messages:
        require(message["role"] != "developer", "unknown variant `developer`")
        require(
            not message.get("tool_calls") or "reasoning_content" in message,
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
        )
    return openai_wire.check(request, endpoint)


def whole(request, size, answer, endpoint):
    completion = openai_wire.whole(request, size, answer, endpoint)
    completion["choices"][0]["message"]["reasoning_content"] = f"{REASONING} {signature(request.model)}"
    return completion
