"""Notes and recall, through a running daemon."""

from tests.harness import unique
from tests.scripted.model import call


def prompt_of_a_new_chat(daemon):
    name = unique("new")
    daemon.model.script(name, "hello")
    daemon.ask(name, name)
    return daemon.model.seen(name)[0].system


def test_a_note_reaches_a_new_conversation_and_is_recalled(daemon):
    fact = f"The locker code is {unique()}"
    assert daemon.use(call("remember", note=fact)).text == "Noted."
    assert fact in prompt_of_a_new_chat(daemon)
    assert fact in daemon.use(call("recall", query="what is the code of my locker?")).text
    assert daemon.http("GET", "/api/memory/search?q=locker+code")[1]["results"][0]["text"] == fact
