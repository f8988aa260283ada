"""The scripted model is only worth having if the real SDKs can read it and it refuses what it should."""

import base64
import io
import threading
import time

import anthropic
import openai
import pytest
from PIL import Image

from tests.support.scripted.model import ScriptedModel, call, calls, error, in_turn, say

SETTINGS = {"model": "claude-sonnet-5-6", "max_tokens": 100}
USE = {"type": "tool_use", "id": "a", "name": "bash", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": ""}


def text(words, ttl=None):
    return {"type": "text", "text": words} | ({"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {})


def user(*blocks):
    return {"role": "user", "content": [text(block) if isinstance(block, str) else block for block in blocks]}


def assistant(*blocks):
    return user(*blocks) | {"role": "assistant"}


def image(width):
    Image.new("1", (width, 1)).save(file := io.BytesIO(), "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file.getvalue()).decode()}
    return {"type": "image", "source": source}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        model.window = 10_000
        yield model


@pytest.fixture(scope="module")
def claude(model):
    with anthropic.Anthropic(base_url=model.url + "/anthropic", api_key=model.key, max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def gpt(model):
    with openai.OpenAI(base_url=model.url + "/v1", api_key=model.key, max_retries=0) as client:
        yield client


def ask(claude, *messages, **settings):
    with claude.messages.stream(messages=messages, **SETTINGS | settings) as stream:
        return stream.get_final_message()


def test_a_script_follows_the_conversation_and_repeats_for_a_retry(model, claude):
    model.script("look", calls(call("bash", command="ls"), call("clock")), lambda request: request.results[1].text)
    first, retry = ask(claude, user("look")), claude.messages.create(messages=[user("look")], **SETTINGS)
    uses = first.content[1:] + retry.content[1:]
    assert [use.input for use in uses] == [{"command": "ls"}, {}] * 2
    assert len({use.id for use in uses}) == 4
    results = [RESULT | {"tool_use_id": use.id, "content": f"look, {use.name}"} for use in first.content[1:]]
    history = [user("look"), assistant(*first.content), user(*results)]
    second = ask(claude, *history)
    assert second.content[1].text == "look, clock"
    assert ask(claude, *history, assistant(*second.content), user("thanks")).content[1].text == "ok"
    assert [request.last for request in model.seen("look")] == ["look", "look", "look, bash\nlook, clock"]


def test_openai_gets_fragmented_calls_usage_and_its_own_refusals(model, gpt):
    model.script("count", call("bash", command="wc"), lambda request: request.results[0].text)
    options = {"include_usage": True}
    with gpt.chat.completions.stream(model="m", messages=[user("count")], stream_options=options) as stream:
        first = stream.get_final_completion()
    [use] = first.choices[0].message.tool_calls
    assert (use.function.arguments, first.usage.prompt_tokens) == ('{"command": "wc"}', 2)
    history = [user("count"), first.choices[0].message, {"role": "tool", "tool_call_id": use.id, "content": "7"}]
    assert gpt.chat.completions.create(model="m", messages=history).choices[0].message.content == "7"
    for messages, reason in [(history[:2], "followed by"), (history[::2], "preceding"), ([user("x" * 50_000)], "max")]:
        with pytest.raises(openai.BadRequestError, match=reason):
            gpt.chat.completions.create(model="m", messages=messages)


def test_only_the_right_key_is_let_in(claude, gpt):
    assert claude.models.retrieve("any").max_input_tokens == 10_000
    assert [listed.id for listed in gpt.models.list()] == ["scripted"]
    with pytest.raises(anthropic.AuthenticationError):
        ask(claude.with_options(api_key="wrong"), user("hi"))
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize(
    ("reason", "changes"),
    [
        ("without `tool_result`", {"messages": [user("hi"), assistant(USE), user("hi")]}),
        ("without `tool_result`", {"messages": [user("hi"), assistant(USE), user("hi", RESULT)]}),
        ("unexpected `tool_use_id`", {"messages": [user(RESULT)]}),
        ("single result", {"messages": [user("hi"), assistant(USE), user(RESULT, RESULT)]}),
        ("tool_use.id", {"messages": [user("hi"), assistant(USE | {"id": "a.b"}), user(RESULT)]}),
        ("tools.0.name", {"tools": [{"name": "a.b", "input_schema": {"type": "object"}}]}),
        ("blocks must be non-empty", {"messages": [user("")]}),
        ("non-empty content", {"messages": [user()]}),
        ("first message", {"messages": [assistant("hi"), user("hi")]}),
        ("prefill", {"messages": [user("hi"), assistant("Well")]}),
        ("temperature", {"extra_body": {"temperature": 0}}),
        ("tool_choice", {"tool_choice": {"type": "any"}}),
        ("maximum of 4", {"messages": [user(*[text("hi", "5m")] * 4, "hi")], "cache_control": {"type": "ephemeral"}}),
        ("must not come after", {"messages": [user(text("hi", "5m"), text("hi", "1h"))]}),
        ("8000 pixels", {"messages": [user(image(8001))]}),
        ("2000 pixels", {"messages": [user(*[image(2001)] * 21)]}),
        ("prompt is too long", {"system": "x" * 50_000}),
    ],
)
def test_a_request_that_anthropic_would_refuse_is_refused(model, claude, reason, changes):
    with pytest.raises(anthropic.BadRequestError, match=reason):
        claude.messages.create(**SETTINGS | {"messages": [user("hi")]} | changes)
    assert reason in model.refused[-1][1]


def test_thinking_is_bound_to_what_came_before(claude):
    later = [assistant(*ask(claude, user("hi"), system="Monday").content), user("and?")]
    ask(claude, user(text("hi", "5m")), *later, system=[text("Monday")])
    ask(claude, user("hi"), *later, system="Tuesday", model="claude-opus-5-6")
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        ask(claude, user("hi"), *later, system="Tuesday")


def test_a_paused_turn_may_be_sent_back(model, claude):
    model.script("search", say("Searching", stop_reason="pause_turn"), "found")
    assert ask(claude, user("search"), assistant(*ask(claude, user("search")).content)).content[1].text == "found"


def test_the_cache_renews_expires_and_looks_back_twenty_blocks(model, claude):
    def usage(after, blocks=0):
        model.advance(after)
        message = user("u" * 400, *["four"] * blocks)
        used = ask(claude, message, system=[text("s" * 8000, "1h")], cache_control={"type": "ephemeral"}).usage
        written = used.cache_creation
        return used.cache_read_input_tokens, written.ephemeral_1h_input_tokens, written.ephemeral_5m_input_tokens

    assert usage(0) == (0, 2000, 100)
    assert usage(200) == usage(200) == (2100, 0, 0)
    assert usage(0, blocks=20) == (2000, 0, 120)
    assert usage(0, blocks=19) == (2100, 0, 19)
    assert usage(301) == (2000, 0, 100)
    assert usage(3601) == (0, 2000, 100)
    assert ask(claude, user(text("tiny", "5m"))).usage.cache_creation_input_tokens == 0


def test_failures_reach_the_sdk_as_real_ones_do(model, claude):
    failures = error(429, retry_after=3, error_code="cap"), error(529, mid_stream=True), say("a", cut="break")
    model.when(lambda request: request.last == "fail", in_turn(*failures, say("a", cut="close")))
    with pytest.raises(anthropic.RateLimitError) as limited:
        ask(claude, user("fail"))
    assert (limited.value.response.headers["retry-after"], limited.value.error_code) == ("3", "cap")
    with pytest.raises(anthropic.APIStatusError) as overloaded:
        ask(claude, user("fail"))
    assert (overloaded.value.status_code, overloaded.value.type) == (200, "overloaded_error")
    with pytest.raises(anthropic.APIConnectionError):
        ask(claude, user("fail"))
    assert ask(claude, user("fail")).stop_reason is None


def test_a_gate_holds_the_stream_and_notices_a_client_that_leaves(model, claude):
    gate = threading.Event()
    model.script("slow", say("abcd", deltas=2, gate=gate))
    with claude.messages.stream(messages=[user("slow")], **SETTINGS) as stream:
        assert next(stream.text_stream) == "ab"
    while not model.seen("slow")[0].aborted:
        time.sleep(0.01)
    with claude.messages.stream(messages=[user("slow")], **SETTINGS) as stream:
        assert next(stream.text_stream) == "ab"
        assert model.seen("slow")[1].answered is None
        gate.set()
        assert list(stream.text_stream) == ["cd"]
