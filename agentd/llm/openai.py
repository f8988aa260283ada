"""Any server that speaks OpenAI's chat completions."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from openai import APIConnectionError, APIError, AsyncOpenAI, AsyncStream

from agentd.durable import new_id
from agentd.llm.entries import CHARACTERS_PER_TOKEN, Call, Media, Message, Reply, Request, Said
from agentd.llm.provider import Unavailable, Usage, classify, encode_body, parse_arguments

Part = dict[str, Any]
SAFE_LIMIT = 4096


class OpenAI:
    def __init__(self, key: str, url: str | None = None) -> None:
        self.client = AsyncOpenAI(api_key=key, base_url=url, max_retries=0)

    async def stream(self, model: str, request: Request, on_text: Callable[[str], object], usage: Usage) -> Reply:
        body = _body(model, request)
        try:
            chunks = await self.client.post(
                "/chat/completions", cast_to=object, content=body, stream=True, stream_cls=AsyncStream[Any]
            )
            async with chunks:
                # The real figures come last, and from some servers never.
                usage.input = sum(entry.size for entry in request.entries) + _tokens("".join(request.system))
                return await _read(model, chunks, on_text, usage)
        except APIConnectionError as error:
            raise Unavailable(f"Cannot reach {self.client.base_url}: {error.message}") from None
        except APIError as error:
            response = getattr(error, "response", None)
            status, wait = (response.status_code, response.headers.get("retry-after")) if response else (200, None)
            message = error.body.get("message") if isinstance(error.body, dict) else None
            raise classify(model, "OPENAI_API_KEY", status, message or error.message, error.body, wait) from None


async def _read(model: str, chunks: AsyncStream[Any], on_text: Callable[[str], object], usage: Usage) -> Reply:
    text, reason, figures = "", None, None
    fragments: defaultdict[int, dict[str, str]] = defaultdict(lambda: {"name": "", "arguments": ""})
    async for chunk in chunks:
        figures = chunk.get("usage") or figures
        for choice in chunk.get("choices") or ():
            delta, reason = choice.get("delta") or {}, choice.get("finish_reason") or reason
            if piece := delta.get("content"):
                text += piece
                on_text(piece)
            for fragment in delta.get("tool_calls") or ():
                for field in ("name", "arguments"):
                    fragments[fragment.get("index", 0)][field] += (fragment.get("function") or {}).get(field) or ""
    usage.output = _tokens(text + "".join(fragment["arguments"] for fragment in fragments.values()))
    if figures:
        usage.cache_read = (figures.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        usage.input, usage.output = figures["prompt_tokens"] - usage.cache_read, figures["completion_tokens"]
    if reason is None:
        raise Unavailable(f"The answer from {model} ended early.")
    if reason == "content_filter":
        return Reply(stop="refusal")
    if reason == "length":
        return Reply(stop="length", text="" if fragments else text)
    return Reply(text=text, calls=tuple(_call(**fragment) for fragment in fragments.values()))


def _call(name: str, arguments: str) -> Call:
    # Local servers repeat ids and invent names that stricter providers would refuse after a switch.
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"
    return Call(id=f"call_{new_id()}", name=name, arguments=parse_arguments(arguments))


def _tokens(text: str) -> int:
    return int(len(text) / CHARACTERS_PER_TOKEN)


def _body(model: str, request: Request) -> bytes:
    fields: Part = {"model": model, "stream": True, "stream_options": {"include_usage": True}}
    # Only a small limit is sent: servers refuse one that is above the model's own, which they do not tell.
    if request.max_tokens <= SAFE_LIMIT:
        fields["max_completion_tokens"] = request.max_tokens
    if request.tools:
        fields["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    system = "\n\n".join(text for text in request.system if text)
    return encode_body(fields, "openai", request, _encode, [{"role": "system", "content": system}] if system else [])


def _encode(message: Message, _: str) -> list[Part]:
    entry = message.entry
    if isinstance(entry, Said):
        return [_user("\n\n".join(filter(None, (entry.notes, entry.shown))), *entry.media)]
    messages: list[Part] = [{"role": "assistant", "content": entry.text}]
    if entry.calls:
        messages[0]["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": json.dumps(call.object)}}
            for call in entry.calls
        ]
    for result in message.results:
        text = f"Error: {result.shown}" if result.error else result.shown
        messages.append({"role": "tool", "tool_call_id": result.call, "content": text})
    # A tool message can hold only text.
    if media := [item for result in message.results for item in result.media]:
        messages.append(_user("The files from those results:", *media))
    return messages


def _user(text: str, *media: Media) -> Part:
    parts: list[Part] = [{"type": "text", "text": text}]
    for item in media:
        url = f"data:{item.type};base64,{item.base64()}"
        if item.type.startswith("image/"):
            parts.append({"type": "image_url", "image_url": {"url": url}})
        else:
            parts.append({"type": "file", "file": {"filename": item.path.name, "file_data": url}})
    return {"role": "user", "content": parts if media else text}
