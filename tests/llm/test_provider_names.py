"""Every chat provider that pydantic-ai names can be reached by that name."""

import inspect
import json
import re
from typing import get_args

import pytest
from pydantic_ai.models import known_model_names
from pydantic_ai.providers import gateway, infer_provider_class

from agentd.llm import clients
from agentd.llm.base import Blocked
from agentd.llm.entries import Request, Result, ToolSpec, UserEntry
from agentd.llm.spending import Payer
from agentd.storage.config import Settings, check_model
from agentd.storage.providers import PROVIDERS, REFUSED, ProviderInfo
from tests.support.scripted.model import call
from tests.support.scripted.site import Site

TESTED_APART = {"openai-chatgpt", "bedrock", "gateway/bedrock", "google-interactions", "mistral", "local"}
# Speech, embeddings, classifiers, and the library's own stand-in.
NO_CHAT = r"deepgram|elevenlabs|fishaudio|sentence-transformers|voyageai|system-one|typesafe|.*-decisions|test"
MODEL_NAMES = {  # by a part of the provider's name, where the library goes by the model's
    "anthropic": "claude-sonnet-5-6",
    "cloudflare": "@cf/meta/llama-4-scout-17b-16e-instruct",
    "google": "gemini-3.8-flash",
    "mantle": "openai.gpt-oss-120b",
    "snowflake": "claude-sonnet-5-6",
}
FIND = ToolSpec(name="find", description="Finds files", parameters={"type": "object", "properties": {}})


def named_by_the_library():
    cases = re.findall(r"case (.*):", inspect.getsource(infer_provider_class))  # it has no list of them
    routes = [*get_args(gateway.ModelProvider), *get_args(gateway.APIFlavor), "doubleword"]
    return {
        *re.findall(r"'([\w-]+)'", " ".join(cases)),
        *(f"gateway/{route}" for route in routes),
        *(name.partition(":")[0] for name in known_model_names()),
    }


def test_each_name_in_the_library_leads_to_a_provider_or_to_the_reason_why_not():
    names = {name for name in named_by_the_library() if not re.fullmatch(NO_CHAT, name)}
    assert {"vllm", "gateway/converse", *REFUSED} < names
    for name in names - REFUSED.keys():
        assert check_model(f"{name}:some-model").partition(":")[0] in PROVIDERS
    for name in REFUSED:
        with pytest.raises(ValueError, match=r"cannot be used: .*:NAME"):
            check_model(f"{name}:some-model")


def tool_turn(w, model):
    entries = [UserEntry(text="hi")]
    entries.append(reply := w.app.models.call(model, Request(["Be brief."], entries, tools=[FIND]), Payer()))
    assert (reply.calls[0].name, reply.calls[0].arguments) == ("find", {"pattern": "*"})
    entries.append(Result(call=reply.calls[0].id, name="find", text="alpha"))
    return w.app.models.call(model, Request(["Be brief."], entries, tools=[FIND]), Payer()).text


@pytest.mark.parametrize("provider", sorted(PROVIDERS.keys() - TESTED_APART))
def test_every_provider_takes_a_tool_turn_by_name(world, monkeypatch, provider):
    w = world()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    name = next((name for part, name in MODEL_NAMES.items() if part in provider), "some/model")
    adds_version = re.search("anthropic|google|gateway", provider)
    monkeypatch.setattr(clients, "base_url", lambda *_: w.model.url + ("" if adds_version else "/v1"))
    monkeypatch.setattr(w.app.models, "secret", {PROVIDERS[provider].key: w.model.key}.get)
    w.model.script("hi", call("find", pattern="*"), "done")
    assert tool_turn(w, f"{provider}:{name}") == "done"


def test_mistral_answers_by_name(world, monkeypatch):
    """Its tool calls are not in OpenAI's form, which is the one that the scripted server holds it to."""
    w = world()
    monkeypatch.setenv("MISTRAL_BASE_URL", w.model.url)
    w.app.secrets.set("MISTRAL_API_KEY", w.model.key)
    assert w.app.models.call("mistral:large", Request(["Be brief."], [UserEntry(text="hi")]), Payer()).text == "ok"


def test_a_new_provider_takes_one_line_of_the_table(world, monkeypatch):
    w = world()
    monkeypatch.setitem(PROVIDERS, "acme", ProviderInfo("Acme", "ACME_KEY", f"{w.model.url}/v1", sdk="compatible"))
    w.app.secrets.set("ACME_KEY", w.model.key)
    w.model.script("hi", call("find", pattern="*"), "done")
    assert tool_turn(w, check_model("Acme:large")) == "done"


def test_geminis_interactions_get_their_signature_back(world, monkeypatch):
    def interact(request):
        steps = [
            {"type": "thought", "signature": "c2lnbmVk"},
            {"type": "function_call", "id": "call_1", "name": "find", "arguments": {"pattern": "*"}},
        ]
        status = "requires_action"
        if b"alpha" in request.body:
            steps, status = [{"type": "model_output", "content": [{"type": "text", "text": "done"}]}], "completed"
        events = [{"event_type": "interaction.created", "interaction": {"id": "", "status": "in_progress"}}]
        for index, step in enumerate(steps):
            events.append({"event_type": "step.start", "index": index, "step": step})
            events.append({"event_type": "step.stop", "index": index})
        events.append({"event_type": "interaction.completed", "interaction": {"id": "", "status": status}})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return 200, {"Content-Type": "text/event-stream"}, body.encode()

    with Site(None) as site:
        site.pages["/v1beta/interactions"] = interact
        monkeypatch.setenv("GOOGLE_INTERACTIONS_BASE_URL", site.url)
        assert tool_turn(world(), "google-interactions:gemini-3.8-flash") == "done"
        assert b"c2lnbmVk" in site.requests[-1].body


@pytest.mark.parametrize(
    ("model", "variables", "address"),
    [
        ("azure:gpt-6", {"AZURE_OPENAI_ENDPOINT": "https://me.example/openai/v1"}, "me.example"),
        ("bedrock:amazon.nova-pro-v1:0", {"AWS_REGION": "eu-west-3"}, "bedrock-runtime.eu-west-3"),
        ("bedrock-mantle:openai.gpt-oss-120b", {"AWS_REGION": "eu-west-3"}, "bedrock-mantle.eu-west-3"),
        ("cloudflare:m", {"CLOUDFLARE_ACCOUNT_ID": "mine"}, "accounts/mine"),
        ("gateway/anthropic:claude-sonnet-5-6", {"PAIG_BASE_URL": "https://me.example"}, "me.example"),
        ("gateway/openai:gpt-6", {"PAIG_BASE_URL": "https://me.example"}, "me.example/openai"),
        ("google-cloud:gemini-3.8-flash", {}, "aiplatform.googleapis.com"),
        ("heroku:m", {"HEROKU_INFERENCE_URL": "https://me.example"}, "me.example"),
        ("snowflake:m", {"SNOWFLAKE_ACCOUNT": "mine"}, "mine.snowflakecomputing.com"),
    ],
)
def test_an_address_follows_from_the_providers_usual_variables(monkeypatch, model, variables, address):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    assert address in clients.connect(model, Settings(), "key", None).model.base_url


def test_the_library_knows_each_address_that_the_table_leaves_out():
    for name, info in PROVIDERS.items():
        if not (info.url or info.variables or name == "local" or "/" in name):
            assert clients.connect(f"{name}:some/model", Settings(), "key", None).model.base_url.startswith("https://")


def test_a_missing_account_names_its_variable():
    with pytest.raises(Blocked, match="CLOUDFLARE_ACCOUNT_ID"):
        clients.connect("cloudflare:other", Settings(), "key", None)
