"""What Anthropic's Messages API refuses."""

import base64
import io
import itertools
import re

from tests.support.scripted.model_request import blocks_of
from tests.support.scripted.model_steps import Refusal, require
from tests.support.scripted.prompt_cache import THINKING, Prompt, canonical, inner_blocks

ID = re.compile(r"[a-zA-Z0-9_-]+")
TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
ADAPTIVE_ONLY = re.compile(r"claude-(sonnet|opus)-5-[5-9]")
NO_SAMPLING_SINCE = "2026-10-21"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
BLOCK_TYPES = {
    "user": {"text", "image", "document", "search_result", "tool_result"},
    "assistant": {"text", "tool_use", "server_tool_use", "web_search_tool_result", *THINKING},
    "system": {"text"},
}


def check(request, endpoint):
    """Return the prompt as the model would see it, or raise `Refusal`."""
    if request.size > 32 * 2**20:
        raise Refusal("Request exceeds the maximum allowed number of bytes.", 413)
    messages = request.body["messages"]
    check_settings(request.body, request.headers)
    check_tools(request.body.get("tools") or [])
    check_roles(messages)
    check_blocks(messages, endpoint.max_image_bytes)
    check_pairing(messages)
    prompt = read_prompt(request.body, endpoint.paused)
    require(prompt.tokens <= endpoint.window, f"prompt is too long: {prompt.tokens} tokens > {endpoint.window} maximum")
    return prompt


def sign(model, prompt):
    return f"{model}:{prompt.digest}"


def check_settings(body, headers):
    require("anthropic-version" in headers, "anthropic-version: header is required")
    require(body["max_tokens"] >= 1, "max_tokens: Input should be greater than or equal to 1")
    if headers["anthropic-version"] >= NO_SAMPLING_SINCE:
        for name in ("temperature", "top_p", "top_k"):
            require(name not in body, f"{name}: Extra inputs are not permitted")
    choice = (body.get("tool_choice") or {}).get("type")
    require(choice not in ("any", "tool"), f'tool_choice: type "{choice}" is not supported for this model.')
    thinking = body.get("thinking") or {}
    require(
        thinking.get("type") not in ("enabled", "disabled") or not ADAPTIVE_ONLY.match(body["model"]),
        f'"thinking.type.{thinking.get("type")}" is not supported for this model.',
    )
    require(
        "block_binding" not in thinking or BINDING_BETA in headers.get("anthropic-beta", ""),
        "thinking.block_binding: Extra inputs are not permitted",
    )


def check_tools(tools):
    for n, tool in enumerate(tools):
        require(TOOL_NAME.fullmatch(tool["name"]), f"tools.{n}.name: String should match pattern {TOOL_NAME.pattern}")
        if tool.get("type") in (None, "custom"):
            require(tool["input_schema"]["type"] == "object", f"tools.{n}.input_schema.type: Input should be 'object'")
    require(len({tool["name"] for tool in tools}) == len(tools), "tools: Tool names must be unique.")


def check_roles(messages):
    roles = [message["role"] for message in messages]
    require(roles, "messages: at least one message is required")
    require(roles[0] == "user", 'messages: first message must use the "user" role')
    for n, role in enumerate(roles):
        require(role in BLOCK_TYPES, f'messages: Unexpected role "{role}".')
        require(
            role != "system" or (roles[n - 1] == "user" and roles[n + 1 : n + 2] in ([], ["assistant"])),
            f"messages.{n}: a system message must follow a user message and come last or before an assistant message",
        )


def check_blocks(messages, max_image_bytes):
    images = []
    for n, message in enumerate(messages):
        require(message["content"], f"messages.{n}: all messages must have non-empty content")
        for block in blocks_of(message["content"]):
            if block["type"] not in BLOCK_TYPES[message["role"]]:
                raise Refusal(f"messages.{n}: `{block['type']}` blocks are not allowed in {message['role']} messages")
            # An empty tool result passes, unlike an empty text block inside one.
            for part in (block, *(inner_blocks(block) if isinstance(block.get("content"), list) else ())):
                if part["type"] == "text":
                    check_text(part, "messages")
                elif part["type"] == "image" and part["source"]["type"] == "base64":
                    images.append(part["source"])
    for source in images:
        check_image(source, max_image_bytes, max_side=2000 if len(images) > 20 else 8000)


def check_text(block, place):
    require(block["text"], f"{place}: text content blocks must be non-empty")
    require(not block["text"].isspace(), f"{place}: text content blocks must contain non-whitespace text")


def check_image(source, max_bytes, max_side):
    from PIL import Image

    size, media_type = len(source["data"]), source["media_type"]
    require(media_type in IMAGE_TYPES, f"image.source.base64.media_type: Input should be one of {IMAGE_TYPES}")
    require(size <= max_bytes, f"image exceeds {max_bytes / 2**20:g} MB maximum: {size} bytes > {max_bytes} bytes")
    try:
        image = Image.open(io.BytesIO(base64.b64decode(source["data"], validate=True)))
    except (OSError, ValueError, Image.DecompressionBombError):
        raise Refusal("Could not process image") from None
    require(image.get_format_mimetype() == media_type, f"Image does not match the provided media type {media_type}")
    require(max(image.size) <= max_side, f"image dimensions exceed max allowed size: {max_side} pixels")


def check_pairing(messages):
    used, waiting = set(), set()
    for role, run in itertools.groupby(messages, lambda message: message["role"]):
        blocks = [block for message in run for block in blocks_of(message["content"])]
        if role == "user":
            check_results(blocks, waiting)
        waiting = set()
        for block in blocks:
            if block["type"] == "tool_use":
                require(ID.fullmatch(block["id"]), f"tool_use.id: String should match pattern {ID.pattern}")
                require(block["id"] not in used, "`tool_use` ids must be unique")
                require(block["name"], "tool_use.name: String should have at least 1 character")
                require(isinstance(block["input"], dict), "tool_use.input: Input should be a valid dictionary")
                used.add(block["id"])
                waiting.add(block["id"])
    check_results([], waiting)


def check_results(blocks, waiting):
    ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    if orphans := set(ids) - waiting:
        raise Refusal(f"unexpected `tool_use_id` found in `tool_result` blocks: {', '.join(sorted(orphans))}")
    require(len(set(ids)) == len(ids), "each tool_use must have a single result. Found multiple `tool_result` blocks")
    if missing := waiting - {block.get("tool_use_id") for block in blocks[: len(ids)]}:
        raise Refusal(
            f"`tool_use` ids were found without `tool_result` blocks immediately after: {', '.join(sorted(missing))}"
        )


def read_prompt(body, paused):
    prompt = Prompt(body["model"])
    for tool in body.get("tools") or []:
        prompt.add("tool", tool)
    for block in blocks_of(body.get("system") or None):
        check_text(block, "system")
        prompt.add("system", block)
    prompt.scope = canonical([body.get(name) for name in ("model", "tool_choice", "thinking")])
    for n, message in enumerate(body["messages"]):
        before_message = prompt.digest
        place = message["role"]  # On the first block only, so that message boundaries count.
        for block in blocks_of(message["content"]):
            if block["type"] != "thinking" or is_readable(block, body, prompt, f"messages.{n}"):
                prompt.add(place, block)
                place = ""
    require(
        message["role"] != "assistant" or before_message in paused,
        "This model does not support assistant message prefill. The conversation must end with a user message.",
    )
    prompt.mark(body.get("cache_control"))
    return prompt


def is_readable(block, body, prompt, place):
    signer, _, digest = block["signature"].rpartition(":")
    invalid = f"{place}: Invalid `signature` in `thinking` block."
    require(signer and block["thinking"] == "", invalid)
    if signer != body["model"]:
        return False
    if digest == prompt.digest:
        return True
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    require(
        binding.get("prefix_mismatch_behavior") == "drop_block",
        f"{invalid} The block is bound to a different conversation.",
    )
    return False
