"""Whatever its status and words, a refusal spoils neither its own chat nor any other."""

import pytest
from PIL import Image

from agentd.llm.base import Overflow
from agentd.llm.refusals import classify
from agentd.loop.intake import Incoming, receive
from tests.support.harness import until
from tests.support.scripted.model import error, in_turn
from tests.support.world import is_summary

SONNET = "claude-sonnet-5-6"
FALLBACK = "anthropic:claude-opus-5-6"


def finish(w, text, chat="main", files=()):
    """Like `World.ask`, without waiting out the backoff between tries."""
    receive(w.app, Incoming(chat, text, files=files))

    def is_done():
        for turn in w.app.engine.runs(kind="turn", status="waiting"):
            w.app.engine.query("ZADD", "due", 0, turn.id)
        w.rig.settle()
        return not w.app.engine.query("EXISTS", f"line:chat:{chat}")

    until(is_done)
    return w.said(chat)[-1]


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_photo_to_a_text_only_model_is_left_out_and_the_owner_is_told(world, status):
    w = world()
    w.model.when(lambda request: b'"base64"' in request.raw, error(status, message="Nicht unterstützt"))
    w.ask("hello")
    Image.new("RGB", (8, 8)).save(photo := w.home.workspace / "photo.png")
    assert finish(w, "What is this?", files=[photo]) == "ok"
    assert "without this chat's pictures" in w.said()[-2]
    assert "Nicht unterstützt" in w.said()[-2]
    assert "What is this?" in w.last.text
    assert not w.app.models.outages()
    calls = len(w.model.requests)
    assert w.ask("and now?") == "ok"
    assert len(w.model.requests) == calls + 1


@pytest.mark.parametrize("model", ["openrouter:some/model", "openai:qwen3", "deepseek:deepseek-chat"])
def test_a_chat_survives_each_services_own_refusal_of_a_photo(world, model):
    w = world(model=model)
    w.model.text_only = True
    Image.new("RGB", (8, 8)).save(photo := w.home.workspace / "photo.png")
    assert finish(w, "What is this?", files=[photo]) == "ok"
    assert "without this chat's pictures" in w.said()[-2]


def test_an_outage_costs_no_picture(world):
    w = world()
    w.model.default = in_turn(*[error(500)] * 3, "A square.")
    Image.new("RGB", (8, 8)).save(photo := w.home.workspace / "photo.png")
    finish(w, "What is this?", files=[photo])
    assert w.said() == ["A square."]
    assert b'"base64"' in w.last.raw


@pytest.mark.parametrize("status", [400, 500])
def test_an_overflow_in_unknown_words_leads_to_a_compaction(world, status):
    w = world()
    for number in range(5):
        w.ask(f"message {number} " + "filler " * 1000)
    w.model.when(lambda request: len(request.text) > 20_000, error(status, message="Trop long"))
    assert finish(w, "and now?") == "ok"
    assert "The story so far." in w.last.text
    assert "and now?" in w.last.text


def test_an_old_message_that_is_refused_costs_no_new_one(world):
    w = world()
    w.ask("a banned word")
    w.model.when(lambda request: "banned" in request.text, error(400))
    assert w.ask("something harmless") == "ok"
    assert "something harmless" in w.last.text
    assert "moved the earlier messages" in w.said()[-2]


def test_a_refusal_about_the_account_keeps_the_history_and_the_message(world):
    w = world()
    w.ask("first")
    w.model.default = error(400, message="This organization has been disabled.")
    assert "has been disabled" in w.ask("second")
    w.model.default = "back"
    assert w.ask("third") == "back"
    assert all(word in w.last.text for word in ("first", "second", "third"))
    assert not any(map(is_summary, w.model.requests))


@pytest.mark.parametrize("refused", ["", "delicate"], ids=["everything", "the message"])
def test_a_fallback_gets_what_the_main_model_refuses(world, refused):
    w = world(fallback_models=FALLBACK)
    w.model.when(lambda request: request.model == SONNET and refused in request.text, error(400))
    assert w.ask("something delicate") == "ok"
    assert w.last.model != SONNET
    assert "something delicate" in w.last.text


@pytest.mark.parametrize("status", [400, 403])
def test_a_message_that_is_the_cause_is_set_aside_and_holds_no_other_chat(world, status):
    w = world()
    w.model.when(lambda request: "delicate" in request.text, error(status, message="Flagged"))
    w.ask("hello")
    assert "refused the request: Flagged" in w.ask("something delicate")
    assert w.ask("hello", "other") == "ok"
    assert w.ask("never mind") == "ok"
    assert "hello" in w.last.text


def test_a_model_that_nobody_knows_holds_the_work(world):
    w = world()
    w.model.default = error(404)
    w.send("hello")
    w.rig.settle()
    assert "does not know the model" in w.said()[0]
    assert w.app.engine.runs(kind="turn")[0].status == "waiting"


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "Context size has been exceeded."),
        (400, "Your input exceeds the context window of this model."),
        (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."),
        (429, "Request too large for gpt-6-luna on tokens per min (TPM)"),
    ],
)
def test_known_words_for_an_overflow_need_no_trial(status, message):
    assert isinstance(classify("model", "KEY", status, message, None, None), Overflow)
