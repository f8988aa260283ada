"""Anthropic's Messages API, over plain HTTP.

The SDK takes two seconds and 90 MB to load, and converts the whole history on every call. Its retries would hold a
thread, and the engine's do not.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import httpx2

from agentd.llm.base import Overflow, Unavailable, Usage, encode_body, parse_arguments
from agentd.llm.entries import CHARACTERS_PER_TOKEN, Call, Media, Reply, Request, UserEntry, WireMessage
from agentd.llm.refusals import classify
from agentd.storage import network

Block = dict[str, Any]
HEADERS = {"anthropic-version": "2026-10-21", "accept": "application/json", "content-type": "application/json"}
TIMEOUT = httpx2.Timeout(300, connect=5)  # of silence: the server pings while the model thinks
CONNECTIONS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
MAX_ERROR_LENGTH = 500
STOP_REASONS = {"pause_turn": "pause", "max_tokens": "length", "refusal": "refusal"}
DELTA_FIELDS = {"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "signature"}
WITHOUT_EFFORT = re.compile(r"claude-(3|haiku-4|sonnet-4-[0-5]|opus-4-[0-2])")


class Anthropic:
    def __init__(self, key: str, url: str, workspace: str | None) -> None:
        headers = HEADERS | {"authorization": f"Bearer {key}"}
        self.client = httpx2.AsyncClient(
            base_url=url,
            headers=headers | ({"anthropic-workspace-id": workspace} if workspace else {}),
            timeout=TIMEOUT,
            limits=CONNECTIONS,
            follow_redirects=True,
            **network.client_options(url),
        )

    async def stream(self, model: str, request: Request, on_text: Callable[[str], object], usage: Usage) -> Reply:
        try:
            async with self.client.stream("POST", "/v1/messages", content=_body(model, request)) as response:
                if not response.is_success:
                    await response.aread()
                    raise _refusal(model, response, response.text)
                return await _read(model, response, on_text, usage)
        except httpx2.RequestError as error:
            raise Unavailable(f"Cannot reach {self.client.base_url}: {str(error) or type(error).__name__}") from None


def _refusal(model: str, response: httpx2.Response, body: str) -> Exception:
    try:
        message = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):  # such as a proxy's page
        message = body.strip()[:MAX_ERROR_LENGTH] or f"status {response.status_code}"
    wait = response.headers.get("retry-after")
    return classify(model, "ANTHROPIC_API_KEY", response.status_code, message, body, wait)


async def _read(model: str, response: httpx2.Response, on_text: Callable[[str], object], usage: Usage) -> Reply:
    blocks: dict[int, Block] = {}
    inputs: dict[int, str] = {}
    ending: Block = {}
    length = 0
    async for sent in httpx2.EventSource(response, max_event_size=None):
        if sent.event == "error":
            raise _refusal(model, response, sent.data)
        if not sent.event.startswith(("message_", "content_block_")):  # such as a ping, or a gateway's `[DONE]`
            continue
        match (event := json.loads(sent.data))["type"]:
            case "message_start":
                _count(usage, event["message"]["usage"])
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                index, delta = event["index"], event["delta"]
                # The real figure comes last, so a reply that is stopped is metered by its length.
                length += len(delta.get("text") or delta.get("thinking") or delta.get("partial_json") or "")
                usage.output = max(usage.output, int(length / CHARACTERS_PER_TOKEN))
                if field := DELTA_FIELDS.get(delta["type"]):
                    blocks[index][field] = blocks[index].get(field, "") + delta[field]
                    if field == "text":
                        on_text(delta["text"])
                elif delta["type"] == "input_json_delta":
                    inputs[index] = inputs.get(index, "") + delta["partial_json"]
            case "message_delta":
                ending = event["delta"]
                _count(usage, event.get("usage") or {})
    return _reply(model, blocks, inputs, ending)


def _reply(model: str, blocks: dict[int, Block], inputs: dict[int, str], ending: Block) -> Reply:
    reason = ending.get("stop_reason")
    if reason == "model_context_window_exceeded":
        raise Overflow(f"The answer did not fit in the window of {model}.")
    if reason in (None, "schema_enforcement_failed"):
        raise Unavailable(f"The answer from {model} ended early or malformed.")
    if reason == "refusal":
        return Reply(stop="refusal", text=(ending.get("stop_details") or {}).get("explanation") or "")
    text = "".join(block["text"] for block in blocks.values() if block["type"] == "text")
    if reason == "max_tokens":
        return Reply(stop="length", text="" if inputs else text)
    calls = []
    for index, block in blocks.items():
        arguments = parse_arguments(inputs.get(index, ""))
        if index in inputs and isinstance(arguments, dict):
            block["input"] = arguments
        if block["type"] == "tool_use":
            calls.append(Call(id=block["id"], name=block["name"], arguments=arguments))
    native = [block for block in blocks.values() if block["type"] != "text" or block["text"].strip()]
    return Reply.model_validate(
        {"text": text, "calls": calls, "native": native, "stop": STOP_REASONS.get(str(reason), "end")}
    )


def _count(usage: Usage, figures: Block) -> None:
    usage.input = figures.get("input_tokens") or usage.input
    usage.output = figures.get("output_tokens") or usage.output
    usage.cache_read = figures.get("cache_read_input_tokens") or usage.cache_read
    usage.cache_write = figures.get("cache_creation_input_tokens") or usage.cache_write
    for_an_hour = (figures.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
    usage.cache_write_1h = for_an_hour or usage.cache_write_1h


def _body(model: str, request: Request) -> bytes:
    cache_control = {"cache_control": {"type": "ephemeral", "ttl": request.cache}} if request.cache else {}
    fields: Block = {"model": model, "max_tokens": request.max_tokens, "stream": True, **cache_control}
    if request.effort and not WITHOUT_EFFORT.match(model):
        fields["output_config"] = {"effort": request.effort}
    if request.tools:
        fields["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    if any(request.system):
        fields["system"] = [{"type": "text", "text": text, **cache_control} for text in request.system if text]
    return encode_body(fields, f"anthropic:{model}", request, _encode)


def _encode(message: WireMessage, model: str) -> list[Block]:
    entry = message.entry
    if isinstance(entry, UserEntry):
        return [{"role": "user", "content": _content(entry.notes) + _content(entry.shown, *entry.media)}]
    uses = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.object} for call in entry.calls]
    content = entry.native if entry.native and entry.model == model else _content(entry.text) + uses
    results = [
        {"type": "tool_result", "tool_use_id": result.call, "content": _content(result.shown, *result.media)}
        | ({"is_error": True} if result.error else {})
        for result in message.results
    ]
    return [{"role": "assistant", "content": content}] + ([{"role": "user", "content": results}] if results else [])


def _content(text: str, *media: Media) -> list[Block]:
    blocks: list[Block] = [{"type": "text", "text": text}] if text.strip() else []
    for item in media:
        source = {"type": "base64", "media_type": item.type, "data": item.base64()}
        blocks.append({"type": "image" if item.type.startswith("image/") else "document", "source": source})
    return blocks
