"""Converts between the transcript and pydantic-ai's messages."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from agentd.durable import new_id
from agentd.llm import reasoning
from agentd.llm.base import Rejected, parse_arguments
from agentd.llm.entries import Call, Entry, Media, Reply, Result, UserEntry, paired

RESPONSE = TypeAdapter(ModelResponse)


def to_messages(entries: Sequence[Entry], model: str) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    used_ids: set[str] = set()
    for message in paired(entries):
        entry = message.entry
        if isinstance(entry, UserEntry):
            text = "\n\n".join(filter(None, (entry.notes, entry.shown)))
            messages.append(ModelRequest([UserPromptPart(_content(text, entry.media))]))
            continue
        response = _response(entry, model)
        for part, call in zip(response.tool_calls, entry.calls, strict=True):
            part.tool_name, part.args = call.name, call.object
            # A signature may refer to the provider's own id, so that is kept unless the server repeats its ids.
            if part.tool_call_id in used_ids:
                part.tool_call_id = call.id
            used_ids.add(part.tool_call_id)
        messages.append(response)
        if message.results:
            messages.append(ModelRequest(list(map(_result, response.tool_calls, message.results))))
    return messages


def _response(reply: Reply, model: str) -> ModelResponse:
    """Only the model that wrote a reply gets its reasoning back."""
    if reply.model == model and (saved := reply.state or reply.native):
        return RESPONSE.validate_python(saved[0])
    text = [TextPart(reply.text)] if reply.text.strip() else []
    return ModelResponse([*text, *(ToolCallPart(call.name, tool_call_id=call.id) for call in reply.calls)])


def _result(call: ToolCallPart, result: Result) -> ToolReturnPart:
    text = f"Error: {result.shown}" if result.error else result.shown
    return ToolReturnPart(call.tool_name, _content(text, result.media), call.tool_call_id)


def _content(text: str, media: Sequence[Media]) -> str | list[str | BinaryContent]:
    try:
        files = [BinaryContent(item.path.read_bytes(), media_type=item.type) for item in media]
    except FileNotFoundError as error:
        raise Rejected(f"The attached file {error.filename} is gone.") from None
    return [*filter(None, [text]), *files] if files else text


def to_reply(response: ModelResponse, model: str) -> Reply:
    text = reasoning.visible("".join(part.content for part in response.parts if isinstance(part, TextPart)))
    if response.finish_reason == "content_filter":
        return Reply(stop="refusal")
    if response.finish_reason == "length":
        return Reply(stop="length", text="" if response.tool_calls else text)
    calls = tuple(map(_call, response.tool_calls))
    # Claude's thinking is bound to the history before it, whoever serves it, so pruning has to drop it.
    if "claude" in model:
        return Reply(text=text, calls=calls, native=(_saved(response),))
    return Reply(text=text, calls=calls, state=(_saved(response),))


def _call(part: ToolCallPart) -> Call:
    # Local servers repeat ids and invent names that stricter providers would refuse after a switch.
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", part.tool_name)[:64] or "unnamed"
    arguments = part.args if isinstance(part.args, str) else part.args_as_json_str()
    return Call(id=f"call_{new_id()}", name=name, arguments=parse_arguments(arguments))


def _saved(response: ModelResponse) -> dict[str, Any]:
    """Without the calls' arguments, which the reply holds already."""
    left_out: dict[str, Any] = {"usage": True, "parts": {"__all__": {"args"}}}
    return dict(RESPONSE.dump_python(response, mode="json", exclude=left_out, exclude_none=True))
