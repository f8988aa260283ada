"""Questions to the owner, their answers, and the grants that they leave."""

import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agentd.safety.access import Access, Job, Permission
from agentd.safety.models import ApprovalRequest
from agentd.safety.quoting import visible
from tests.support.harness import unique, until
from tests.support.scripted.model import call, say
from tests.support.trusting import begin, expose, question, questions_in


def plant(name, content="planted"):
    return call("write", path=f"skills/{name}/notes.txt", content=content)


def test_the_owner_sees_the_diff_and_approves_exactly_that(daemon, chat):
    result = begin(daemon, chat, expose(daemon), plant(chat, "first"), plant(chat, "second"))
    asked = question(daemon, chat)
    (message,) = questions_in(daemon, chat)
    assert "+first" in message["text"]
    assert not (daemon.workspace / "skills" / chat).exists()
    assert daemon.command(unique("elsewhere"), message["buttons"][0]["command"]) == "Approved."
    assert "No approval" in daemon.command(chat, f"/approve {asked.id}")

    assert "+second" in question(daemon, chat).text
    daemon.command(chat, "/deny not that one")
    assert result().text == "The owner denied this. not that one"
    assert (daemon.workspace / "skills" / chat / "notes.txt").read_text() == "first"


def test_a_yes_to_a_standing_file_never_covers_the_next_diff(daemon, chat):
    result = begin(daemon, chat, expose(daemon), plant(chat, "first"), plant(chat, "second"))
    assert "this change only" in daemon.command(chat, f"/approve {question(daemon, chat).id} always")
    assert "+second" in question(daemon, chat).text
    daemon.command(chat, "no")
    assert result().is_error


def test_a_grant_for_the_chat_covers_that_subject_there_until_it_is_revoked(daemon, chat):
    result = begin(daemon, chat, expose(daemon), call("bash", command="true http://chat-grant.example", network=True))
    assert "in the chat" in daemon.command(chat, f"/approve {question(daemon, chat).id} chat")
    assert not result().is_error

    policy, need = daemon.app.policy, Permission(kind="host", subject="chat-grant.example", detail="")
    assert not policy.unmet(Access(chat=chat, exposed=True), [need])
    assert policy.unmet(Access(chat="another", exposed=True), [need])
    assert policy.unmet(Access(chat=chat, exposed=True), [need.model_copy(update={"subject": "other.example"})])
    assert policy.unmet(Access(chat=chat, exposed=True, function="repaired"), [need])
    assert need.subject in daemon.command(chat, "/grants")
    daemon.command(chat, f"/revoke {need.subject}")
    assert policy.unmet(Access(chat=chat, exposed=True), [need])


def test_the_conversation_goes_on_while_a_question_waits(daemon, chat):
    begin(daemon, chat, expose(daemon), plant(chat))
    asked = question(daemon, chat)
    until(lambda: daemon.app.engine.get(asked.run).status == "waiting")
    daemon.model.script(f"what is {chat} for?", say("For a skill."))
    assert daemon.ask(chat, f"what is {chat} for?") == "For a skill."
    assert f"/approve {asked.id}" in daemon.model.seen(f"what is {chat} for?")[0].raw.decode()
    daemon.command(chat, "/approve")
    until((daemon.workspace / "skills" / chat / "notes.txt").exists)


def test_no_event_can_approve_and_stop_withdraws_the_question(daemon, chat):
    begin(daemon, chat, expose(daemon), plant(chat))
    asked = question(daemon, chat)
    daemon.app.engine.emit(f"answered.{asked.id}", {"approved": True})
    daemon.ask(chat, "Still there?")
    until(lambda: daemon.app.engine.get(asked.run).status == "waiting")
    assert question(daemon, chat) == asked
    daemon.command(chat, "/stop")
    assert "No approval" in daemon.command(chat, f"/approve {asked.id}")
    assert not (daemon.workspace / "skills" / chat).exists()


def test_the_output_so_far_of_an_exposed_command_exposes_whoever_reads_it(daemon, chat):
    daemon.use(expose(daemon), chat)
    started = daemon.use(call("bash", command="echo early; sleep 60", background=True), chat).text
    look = call("job", id=re.search(r"job (\w+)", started)[1])
    assert until(lambda: "early" in (text := daemon.use(look, chat).text) and text).startswith("<outside>")
    daemon.command(chat, "/stop")


@given(st.text(st.sampled_from("`~\n\r <>*[]()\x1b\u202e\u200b") | st.characters(codec="utf-8")))
def test_a_question_shows_everything_as_inert_text(text):
    need = Permission(kind="tool", subject=f"x{text}x", detail=text)
    access = Access(chat="c", job=Job(kind="goal", id="1", title=f"x{text}x"))
    shown = ApprovalRequest(id="1", run="1", access=access, needs=(need,), at=0, until=0).text
    tokens = MarkdownIt().parse(shown)
    assert [token.content for token in tokens if token.type == "fence"] == [f"{visible(text)}\n"] * bool(text)
    inline = [child.type for token in tokens for child in token.children or ()]
    assert inline == ["text", "code_inline", "text"] * 2 + ["text"]
    assert not [char for char in shown if unicodedata.category(char)[0] == "C" and char not in "\n\t"]


def test_a_note_is_offered_with_a_keep_button():
    need = Permission(kind="standing", subject="a note", detail="Likes basil")
    offer = ApprovalRequest(id="1", run="1", access=Access(chat="c"), needs=(need,), at=0, until=0)
    assert "Keep this in memory?\n\n```\nLikes basil\n```" in offer.text
    assert offer.choices == {"Keep": "/approve 1", "No": "/deny 1"}
