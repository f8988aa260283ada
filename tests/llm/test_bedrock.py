"""Bedrock's ConverseStream, whose events come in AWS's binary frames."""

import json
import struct
from zlib import crc32

import pytest

from agentd.llm.base import Blocked, Unavailable
from agentd.llm.entries import Request, UserEntry
from agentd.llm.spending import Payer
from tests.support.scripted.proxy import make_certificates
from tests.support.scripted.site import Site

MODEL, PATH = "bedrock:amazon.nova-pro-v1", "/model/amazon.nova-pro-v1/converse-stream"


def frame(event, **body):
    fields = {":event-type": event, ":message-type": "event", ":content-type": "application/json"}
    head = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
    )
    payload = json.dumps(body).encode()
    message = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    message += struct.pack(">I", crc32(message)) + head + payload
    return message + struct.pack(">I", crc32(message))


FRAMES = [
    frame("messageStart", role="assistant"),
    frame("contentBlockStart", contentBlockIndex=0, start={"toolUse": {"toolUseId": "t1", "name": "find"}}),
    frame("contentBlockDelta", contentBlockIndex=0, delta={"toolUse": {"input": '{"pattern": "*"}'}}),
    frame("contentBlockStop", contentBlockIndex=0),
    frame("messageStop", stopReason="tool_use"),
    frame("metadata", usage={"inputTokens": 9, "outputTokens": 3, "totalTokens": 12}, metrics={"latencyMs": 1}),
]


@pytest.fixture
def ask(world, monkeypatch):
    with Site(None) as site:
        monkeypatch.setenv("BEDROCK_BASE_URL", site.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
        monkeypatch.setenv("AWS_REGION", "eu-west-3")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        models = world().app.models

        def ask(body, status=200):
            site.page(PATH, body, "application/vnd.amazon.eventstream", status)
            return models.call(MODEL, Request(["Be brief."], [UserEntry(text="hi")]), Payer())

        yield ask


def test_a_tool_call_is_read_and_metered(ask):
    reply = ask(b"".join(FRAMES))
    assert (reply.calls[0].name, reply.calls[0].arguments, reply.tokens) == ("find", {"pattern": "*"}, 12)


def test_the_gateway_reaches_it_with_its_own_key(world, monkeypatch, tmp_path):
    make_certificates(tmp_path, "localhost")  # boto3 sends a bearer token only over TLS
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.crt"))
    with Site(None, tmp_path / "site.pem") as site:
        site.page(f"/bedrock{PATH}", b"".join(FRAMES), "application/vnd.amazon.eventstream")
        monkeypatch.setenv("PYDANTIC_AI_GATEWAY_BASE_URL", site.url)
        monkeypatch.setenv("PYDANTIC_AI_GATEWAY_API_KEY", "gateway-key")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        reply = world().app.models.call(f"gateway/{MODEL}", Request([], [UserEntry(text="hi")]), Payer())
        assert reply.calls[0].name == "find"
        assert site.requests[0].headers["Authorization"] == "Bearer gateway-key"


def test_a_cut_stream_is_an_outage(ask):
    with pytest.raises(Unavailable):
        ask(b"".join(FRAMES[:3]))


def test_a_wrong_key_names_its_secret(ask):
    with pytest.raises(Blocked, match="AWS_BEARER_TOKEN_BEDROCK"):
        ask('{"message": "Authentication failed: Please make sure your API Key is valid."}', 403)
