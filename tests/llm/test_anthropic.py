"""What agentd's own client for Anthropic must share with the SDK. The suite of all providers has the rest."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress

import anthropic
import pytest

from agentd.llm.anthropic import Anthropic
from agentd.llm.base import Unavailable, Usage
from agentd.llm.entries import Request, UserEntry
from tests.support.scripted.site import Site

PATH = "/prefix/v1/messages"
ITS_OWN = ("x-stainless", "user-agent", "content-length")
EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 3}}},
    {"type": "ping"},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Grüße\u2028"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
]
STREAM = "".join(f"event: {each['type']}\ndata: {json.dumps(each, ensure_ascii=False)}\n\n" for each in EVENTS)


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


def ask(site):
    client = Anthropic("key", f"{site.url}/prefix", "wrkspc_1")
    return asyncio.run(client.stream("claude", Request([], [UserEntry(text="hi")]), print, Usage()))


def test_a_request_has_the_address_and_the_headers_that_the_sdk_sends(site):
    site.page(PATH, STREAM, "text/event-stream")
    ask(site)
    with anthropic.Anthropic(api_key="key", base_url=f"{site.url}/prefix") as sdk, suppress(anthropic.APIError):
        sdk.messages.create(model="claude", max_tokens=1, messages=[], stream=True, workspace_id="wrkspc_1")
    ours, theirs = site.requests
    assert ours.path == theirs.path
    names = [name for name in theirs.headers if not name.lower().startswith(ITS_OWN)]
    assert {name: ours.headers[name] for name in names} == {name: theirs.headers[name] for name in names}


def test_comments_and_unknown_events_are_passed_over(site):
    site.page(PATH, f": waiting\n\n{STREAM}data: [DONE]\n\n", "text/event-stream; charset=utf-8")
    assert ask(site).text == "Grüße\u2028"


@pytest.mark.parametrize(
    ("status", "body", "named"),
    [(502, "<h1>Bad Gateway</h1>", "Bad Gateway"), (503, "", "status 503"), (200, "<h1>Sign in</h1>", "text/html")],
)
def test_a_proxys_page_is_an_outage_that_names_its_cause(site, status, body, named):
    site.page(PATH, body, "text/html", status)
    with pytest.raises(Unavailable, match=named):
        ask(site)


def test_it_loads_no_sdk():
    code = """
import sys
from agentd.storage.config import Settings
from agentd.llm import clients, models
models.preload(Settings())
clients.connect("anthropic:claude-sonnet-5-6", Settings(), "key", "http://127.0.0.1:1")
print([name for name in ("anthropic", "pydantic_ai", "openai", "google.genai") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
