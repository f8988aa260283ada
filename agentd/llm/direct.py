"""Every provider but Anthropic, through pydantic-ai's direct model API."""

import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import partial
from typing import Any

import httpx2
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionChunk
from pydantic_ai import exceptions
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    InstructionPart,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel, OpenAIStreamedResponse
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.providers.gateway import gateway_provider
from pydantic_ai.tools import ToolDefinition

from agentd.errors import UserError
from agentd.llm import conversion, reasoning
from agentd.llm.base import Blocked, Overflow, Rejected, Unavailable, Usage
from agentd.llm.entries import CHARACTERS_PER_TOKEN, Reply, Request
from agentd.llm.refusals import classify
from agentd.storage import network
from agentd.storage.providers import NO_KEY, PROVIDERS

OPENAI_MODEL = re.compile(r"gpt-(?!oss)|o\d|chatgpt-|codex-|ft:")
BEDROCK = ("bedrock", "gateway/bedrock")
CACHE_ON_REQUEST = ("openrouter", "gateway/anthropic", *BEDROCK)  # the others cache without being asked
MAX_SENT_LIMIT = 4096
TIMEOUT = httpx2.Timeout(600, connect=5)


class Direct:
    def __init__(self, provider: str, model: str, key: str, url: str | None) -> None:
        self.provider = provider
        self.habit = reasoning.Habit(model)
        try:
            self.model = _model(provider, model, key, url)
        except UserError:
            raise
        except Exception as error:  # each SDK has its own errors for missing credentials
            raise Blocked(f"{provider}:{model} cannot be used: {error}") from None

    async def stream(self, model: str, request: Request, on_text: Callable[[str], object], usage: Usage) -> Reply:
        is_raw = self.habit.is_thinker or (isinstance(self.model, OpenAIChatModel) and not OPENAI_MODEL.match(model))
        shown = reasoning.Filter(is_held=is_raw and self.habit.must_hold(request.effort))
        try:
            response = await self._read(f"{self.provider}:{model}", request, shown, on_text, usage)
        except exceptions.ContentFilterError:
            return Reply(stop="refusal")
        except exceptions.ModelContextWindowExceededError:
            raise Overflow(f"The conversation does not fit in the window of {model}.") from None
        except (exceptions.ModelConnectionError, httpx2.TransportError) as error:
            raise Unavailable(f"Cannot reach {self.model.base_url}: {error}") from None
        except exceptions.ModelAPIError as error:
            raise _classified(error, model, PROVIDERS[self.provider].key) from None
        except exceptions.UnexpectedModelBehavior as error:
            raise Unavailable(f"The answer from {model} is malformed: {error.message}") from None
        except (exceptions.UserError, NotImplementedError) as error:  # such as a kind of file that it cannot take
            raise Rejected(f"{model} refused the request: {error}") from None
        if response.finish_reason in (None, "error"):
            raise Unavailable(f"The answer from {model} ended early or malformed.")
        reply = conversion.to_reply(response, f"{self.provider}:{model}")
        if reply.stop == "length" and shown.is_held and self.habit.is_unfinished(shown.text, request.effort):
            return Reply(stop="length")
        self.habit.note(shown.text, request.effort, bool(reply.text) and not reply.calls and reply.stop != "length")
        if rest := shown.advance(reply.text):
            on_text(rest)
        return reply

    async def _read(
        self, model: str, request: Request, shown: reasoning.Filter, on_text: Callable[[str], object], usage: Usage
    ) -> ModelResponse:
        async with model_request_stream(
            self.model,
            conversion.to_messages(request.entries, model),
            model_settings=self._settings(request),
            model_request_parameters=_parameters(request),
        ) as stream:
            if isinstance(stream, OpenAIStreamedResponse):
                chunks = stream.validate_chunks()
                stream.validate_chunks = lambda: _checked(chunks, model)  # type: ignore[method-assign]
            # The real figures come last, and from some servers never.
            usage.input = request.size
            length = 0
            try:
                async for event in stream:
                    text, is_shown = _piece(event)
                    length += len(text)
                    usage.output = int(length / CHARACTERS_PER_TOKEN)
                    if isinstance(event, PartStartEvent) and isinstance(event.part, ThinkingPart):
                        shown.is_held = False  # the reasoning comes apart from the text
                        self.habit.was_apart = True
                    if is_shown and (text := shown.add(text)):
                        on_text(text)
            finally:
                _count(usage, stream.get())
            return stream.get()

    def _settings(self, request: Request) -> Any:
        # The engine retries, without holding a thread. Some clients have no such setting.
        settings: dict[str, Any] = {} if self.provider in (*BEDROCK, "google-interactions") else {"max_retries": 0}
        # Only a small limit is sent: servers refuse one that is above the model's maximum, which they do not publish.
        if request.max_tokens <= MAX_SENT_LIMIT:
            settings["max_tokens"] = request.max_tokens
        if request.effort:
            settings["thinking"] = request.effort
        if request.cache and self.provider in CACHE_ON_REQUEST:
            settings["cache"] = request.cache
        if isinstance(self.model, OpenAIResponsesModel):
            settings["openai_store"] = False  # the transcript holds the reasoning, so the provider need keep nothing
        return settings


def _model(provider: str, name: str, key: str, url: str | None) -> Model:
    """Without a `url`, the library finds the address, from the provider's usual variables if it has any."""
    info, kind = PROVIDERS[provider], provider
    if info.sdk == "compatible" or (provider == "openai" and url != info.url and not OPENAI_MODEL.match(name)):
        kind = "openai-chat"
    elif provider == "azure" and OPENAI_MODEL.match(name):
        kind = "azure-responses"
    make: Any
    if kind == "gateway/groq":  # as for Groq itself, OpenAI's SDK spares installing another
        kind, make = "gateway/openai-chat", partial(gateway_provider, "openai-chat", route="groq/openai/v1")
    elif kind.startswith("gateway/"):
        make = partial(gateway_provider, kind.removeprefix("gateway/"))
    else:
        make = infer_provider_class(kind)
    # With no key, a cloud's SDK looks for its own credentials.
    secret = None if key == NO_KEY and info.sdk == "own" else key
    make = partial(make, **{"token" if provider == "snowflake" else "api_key": secret})
    address = {"azure_endpoint" if provider.startswith("azure") else "base_url": url} if url else {}
    if provider in BEDROCK:  # boto3 makes its own connections
        region = {"region_name": os.environ.get("AWS_REGION")} if provider == "bedrock" else {}
        client = make(**region, **address)
        return infer_model(f"{kind}:{name}", lambda _: client)
    options = network.client_options(url or make().base_url)
    http = httpx2.AsyncClient(timeout=TIMEOUT, **options)
    if url and info.sdk != "own":
        client = make.func(openai_client=AsyncOpenAI(api_key=key, base_url=url, http_client=http))
    else:
        client = make(http_client=http, **address)
    return infer_model(f"{kind}:{name}", lambda _: client)


def _parameters(request: Request) -> ModelRequestParameters:
    # One text, because the chat templates of many local models allow only one system message.
    system = "\n\n".join(filter(None, request.system))
    tools = [
        ToolDefinition(
            name=tool.name, description=tool.description, parameters_json_schema=tool.parameters, strict=False
        )
        for tool in request.tools
    ]
    return ModelRequestParameters(function_tools=tools, instruction_parts=[InstructionPart(system)] if system else [])


async def _checked(chunks: AsyncIterable[ChatCompletionChunk], model: str) -> AsyncIterator[ChatCompletionChunk]:
    """Left alone, the library merges calls that share an `index`, and takes a stream that just stops as complete."""
    numbers: dict[tuple[int, str], int] = {}
    ids: dict[int, str] = {}
    is_finished = False
    async for chunk in chunks:
        for choice in chunk.choices or ():
            is_finished = is_finished or bool(choice.finish_reason)
            for call in (choice.delta and choice.delta.tool_calls) or ():
                ids[call.index] = call.id or ids.get(call.index, "")
                call.index = numbers.setdefault((call.index, ids[call.index]), len(numbers))
        yield chunk
    if not is_finished:
        raise Unavailable(f"The answer from {model} ended early.")


def _piece(event: ModelResponseStreamEvent) -> tuple[str, bool]:
    """What the event adds to the response, and whether that is text for the chat."""
    if isinstance(event, PartStartEvent):
        added = getattr(event.part, "content", None) or getattr(event.part, "args", None)
        return str(added or ""), isinstance(event.part, TextPart)
    if isinstance(event, PartDeltaEvent):
        added = getattr(event.delta, "content_delta", None) or getattr(event.delta, "args_delta", None)
        return str(added or ""), isinstance(event.delta, TextPartDelta)
    return "", False


def _count(usage: Usage, response: ModelResponse) -> None:
    figures, details = response.usage, response.provider_details or {}
    if figures.input_tokens:
        usage.cache_read, usage.cache_write = figures.cache_read_tokens, figures.cache_write_tokens
        usage.input = max(figures.input_tokens - usage.cache_read - usage.cache_write, 0)
    if response.finish_reason and figures.output_tokens:
        usage.output = figures.output_tokens
    usage.output = max(usage.output, figures.output_tokens)
    usage.dollars = details.get("cost")
    if details.get("is_byok"):  # with the owner's own key at OpenRouter, `cost` is only OpenRouter's fee
        usage.dollars = (usage.dollars or 0) + (details.get("upstream_inference_cost") or 0)


def _classified(error: exceptions.ModelAPIError, model: str, key_name: str) -> Exception:
    # Google answers a wrong key with 400.
    status = 401 if isinstance(error, exceptions.ModelAuthenticationError) else getattr(error, "status_code", 200)
    body = error.body[0] if isinstance(error.body, list) and error.body else error.body
    body = body.get("error", body) if isinstance(body, dict) else body
    message = body.get("message") if isinstance(body, dict) else body
    wait = None if error.retry_after is None else str(error.retry_after)
    return classify(model, key_name, status, str(message or error.message), error.body, wait)
