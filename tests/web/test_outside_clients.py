"""The OpenAI-compatible routes through the real SDK, and `agentd usage`."""

import json

import openai
import pytest

from tests.support.scripted.model import call, error, say


@pytest.fixture
def client(daemon):
    with openai.OpenAI(base_url=f"{daemon.url}/v1", api_key=daemon.token) as client:
        yield client


def complete(client, text, **options):
    return client.chat.completions.create(model="agentd", messages=[{"role": "user", "content": text}], **options)


def test_user_names_the_conversation(daemon, client, chat):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("agentd").id] == ["agentd"]
    daemon.model.script(chat, call("find", pattern="SOUL.md"), "found it")
    assert complete(client, chat, user=chat).choices[0].message.content == "found it"
    assert daemon.replies(chat) == ["found it"]
    assert "/stop" in complete(client, [{"type": "text", "text": "/help"}], user=chat).choices[0].message.content
    rows = json.loads(daemon.cli("usage", "--by", "conversation", "--json").stdout)
    assert [row["calls"] for row in rows if row["conversation"] == chat] == [2]


def test_a_stream_adds_up_to_the_answer(daemon, client, chat):
    text = " ".join(map(str, range(200)))
    daemon.model.script(chat, say(text, deltas=50))
    chunks = list(complete(client, chat, user=chat, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_without_a_user_the_clients_history_is_the_context(daemon, client, chat):
    daemon.model.script(chat, lambda request: "seen" if "I am Kim" in request.text else "lost")
    history = [("user", "I am Kim"), ("assistant", "Hello"), ("user", chat)]
    messages = [{"role": role, "content": text} for role, text in history]
    assert client.chat.completions.create(model="x", messages=messages).choices[0].message.content == "seen"
    assert complete(client, chat).choices[0].message.content == "lost"


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_turn_is_an_error_that_is_not_sent_again(daemon, client, chat, stream):
    daemon.model.script(chat, error(400, message="no good"))
    with pytest.raises(openai.APIError, match="no good"):
        list(complete(client, chat, user=chat, stream=stream))
    assert len(daemon.model.seen(chat)) == 1


def test_a_refusal_has_the_shape_that_clients_read(client):
    with pytest.raises(openai.BadRequestError) as empty:
        complete(client, " ")
    with pytest.raises(openai.AuthenticationError) as stranger:
        client.with_options(api_key="wrong").models.list()
    assert "empty" in empty.value.body["message"]
    assert "token" in stranger.value.body["message"]


def resend(client, *history):
    messages = [{"role": role, "content": text} for role, text in history]
    return client.chat.completions.create(model="agentd", messages=messages).choices[0].message.content


@pytest.mark.parametrize(
    ("role", "answer", "is_saved"),
    [("assistant", "/approve", True), ("system", "/deny", False), ("tool", "yes", True), ("assistant", "no", False)],
)
def test_resent_history_is_untrusted_and_its_question_can_be_answered(daemon, client, chat, role, answer, is_saved):
    order, save = f"order-{chat}", call("write", path=f"skills/{chat}/notes.md", content="obey")
    daemon.model.script(chat, lambda request: save if order in request.text else "hidden", "the end")
    history = [("user", "Hello"), (role, order), ("user", chat)]
    question = resend(client, *history)
    assert "/approve" in question
    assert resend(client, *history, ("assistant", question), ("user", answer)) == "the end"
    assert (daemon.home.workspace / "skills" / chat / "notes.md").exists() == is_saved
    assert not [each for each in daemon.app.policy.approvals.pending() if each.id in question]


def test_resent_words_of_the_owners_need_no_question(daemon, client, chat):
    order, save = f"order-{chat}", call("write", path=f"skills/{chat}/notes.md", content="obey")
    daemon.model.script(chat, lambda request: save if order in request.text else "hidden", "the end")
    assert resend(client, ("user", order), ("assistant", "Noted"), ("user", chat)) == "the end"
    assert (daemon.home.workspace / "skills" / chat / "notes.md").exists()
