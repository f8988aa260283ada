"""An answer counts only for a question that the owner could have read, and only one answer counts."""

import time

import pytest

from agentd.loop.intake import Incoming, receive
from agentd.safety.access import Access, Permission
from tests.support.scripted.model import call
from tests.support.trusting import begin, expose, question


def asking(w):
    w.model.script("change it", w.file("inbox/page", "outside words"), call("write", path="SOUL.md", content="new"))
    w.send("change it")
    w.rig.settle()
    return w.app.policy.approvals.pending("main")[0]


@pytest.mark.parametrize(("loser", "winner"), [("/approve {} always", "/deny {}"), ("/deny {}", "/approve {} always")])
def test_the_answer_that_loses_a_race_changes_nothing_and_is_told_so(world, monkeypatch, loser, winner):
    w = world()
    approvals, need = w.app.policy.approvals, Permission(kind="host", subject="a.example", detail="")
    with w.app.engine.batch() as tx:
        approvals.report(tx, Access(chat="main", function="feed"), [need])
    id = approvals.pending()[0].id

    def overtaken(id):
        monkeypatch.delattr(approvals, "find")
        found = approvals.find(id)
        w.send(winner.format(id), "elsewhere")
        return found

    monkeypatch.setattr(approvals, "find", overtaken)
    assert "No approval" in w.send(loser.format(id))
    assert bool(w.app.policy.grants.all()) == ("approve" in winner)


def test_a_chat_app_answers_a_question_of_the_terminals_only_with_a_later_message(world):
    w = world()
    asked = asking(w)
    for sent_at, reply in ((asked.at - 1, "does not count"), (time.time() + 1, "Approved")):
        assert reply in receive(w.app, Incoming("phone", "/approve", route="telegram:1", as_of=sent_at)).reply


def test_a_bare_answer_does_not_count_for_a_question_that_its_screen_had_not_shown(daemon, chat):
    def approve(seen):
        return daemon.http("POST", f"/api/conversations/{chat}/messages", {"text": "/approve", "seen": seen})[1]

    before = daemon.app.feed.cursor(chat)
    result = begin(daemon, chat, expose(daemon), call("write", path=f"skills/{chat}/notes.txt", content="new"))
    question(daemon, chat)
    shown = daemon.app.feed.cursor(chat)
    assert "does not count" in approve(before)["reply"]
    assert "`seen`" in approve("yesterday")["error"]
    assert approve(shown)["reply"] == "Approved."
    assert not result().is_error
