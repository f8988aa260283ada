"""What the model writes before a tool call is a part of its reply."""

import openai
import pytest

from tests.support.scripted.model import call, say

ANSWER = call("find", pattern="needle").but(text="It is Canberra.", deltas=3)


@pytest.mark.parametrize("last", ["Noted.", ""])
def test_the_words_are_a_message_of_their_own(world, last):
    w = world()
    w.model.script("capital", ANSWER, say(last))
    w.ask("capital")
    assert w.said() == list(filter(None, ["It is Canberra.", last]))


def test_ask_prints_them(daemon, chat):
    daemon.model.script(chat, ANSWER, "Noted.")
    assert daemon.cli("ask", "-c", chat, chat).stdout == "It is Canberra.\n\nNoted.\n"


@pytest.mark.parametrize("stream", [False, True])
def test_an_openai_client_gets_them_once(daemon, chat, stream):
    daemon.model.script(chat, ANSWER, say("Noted.", deltas=2))
    with openai.OpenAI(base_url=f"{daemon.url}/v1", api_key=daemon.token) as client:
        messages = [{"role": "user", "content": chat}]
        reply = client.chat.completions.create(model="agentd", user=chat, messages=messages, stream=stream)
        parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    assert "".join(part.content or "" for part in parts) == "It is Canberra.\n\nNoted."
