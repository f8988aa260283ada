"""A ChatGPT subscription as the model."""

import pytest

from agentd.llm.base import Blocked
from agentd.llm.entries import Request, UserEntry
from agentd.llm.spending import Payer
from agentd.safety.oauth import presets
from agentd.safety.oauth.service import SignIns
from tests.support.scripted.oauth import AuthorizationServer, sign_in

MODEL = "openai-chatgpt:gpt-6.2-sol"


def test_a_subscription_answers_refreshes_and_says_when_it_needs_a_sign_in(world, monkeypatch):
    w = world()
    monkeypatch.setenv("OPENAI_CHATGPT_BASE_URL", f"{w.model.url}/v1")

    def ask():
        return w.app.models.call(MODEL, Request(["Be brief."], [UserEntry(text="hi")], max_tokens=100), Payer()).text

    with pytest.raises(Blocked, match="agentd login chatgpt"):
        ask()
    with AuthorizationServer() as server:
        monkeypatch.setattr(type(w.model), "key", property(lambda _: max(server.access, default="no")), raising=False)
        sign_in(SignIns(w.home), presets.CHATGPT, presets.chatgpt().model_copy(update=server.endpoints))
        assert ask() == "ok" and server.refreshes == 0
        assert w.last.body["store"] is False and "max_output_tokens" not in w.last.body
        server.access.clear()
        assert ask() == "ok" and server.refreshes == 1
        server.revoke_all()
        with pytest.raises(Blocked, match=r"has ended.*agentd login chatgpt"):
            ask()
        assert len([problem for problem in w.app.features.problems() if "chatgpt" in problem]) == 1
