"""One question for a job: its words, its answer, and how long a yes holds."""

import re
from functools import partial

import pytest

from agentd.loop.feature import Feature
from agentd.loop.intake import Incoming, receive
from agentd.loop.store.feed import question_of
from agentd.loop.tools import Arguments, Tool
from agentd.safety.access import Access, Job, Permission
from agentd.safety.grants import CHAT_GRANT_SECONDS, Grant
from agentd.safety.models import ApprovalRequest
from agentd.sidecar.models import FUNCTION
from tests.support.scripted.model import call

NEWS = Job(kind="schedule", id="7", title="Every day at 07:00, summarise the news")
UNATTENDED = Access(chat="main", exposed=True, job=NEWS, attended=False)


def host(name, **fields):
    return Permission(kind="host", subject=name, detail="", even_trusted=True, **fields)


class Post(Arguments):
    """Stands for any tool that needs a host."""

    to: str


@pytest.fixture
def w(world):
    w = world()
    w.posted = []
    tool = Tool(
        "post",
        Post,
        lambda context, arguments: w.posted.append(arguments.to) or "Posted.",
        "effect",
        permissions=lambda scope, arguments: [host(arguments.to)],
    )
    w.app.features.load(*w.app.features._features, Feature(tools=[tool]))
    w.pending = w.app.policy.approvals.pending
    return w


def start(w, words, *hosts, chat="main"):
    w.model.script(words, *(call("post", to=each) for each in hosts), "Done.")
    return send(w, words, chat)


def send(w, text, chat="main"):
    reply = w.send(text, chat)
    w.rig.settle()
    return reply


def questions(w, chat="main"):
    return list(filter(question_of, w.app.feed.messages(chat)))


def report(w, *permissions, access=UNATTENDED):
    with w.app.engine.batch() as tx:
        w.app.policy.report(tx, access, permissions)


@pytest.mark.parametrize("words", ["go", "OK, go!", "go on", "do it"])
def test_after_a_bare_go_a_question_names_the_request_that_it_stands_for(w, words):
    w.model.script("share my plan", "Shall I?", call("post", to="a.example"), "Done.")
    send(w, "share my plan")
    w.model.script(words, call("post", to="a.example"), "Done.")
    send(w, words)
    assert questions(w)[0]["text"].startswith("Your request `share my plan` needs your OK.")


def test_a_question_names_the_job_and_its_reach_and_shows_its_answer(w):
    start(w, "share my plan", "a.example")
    (asked,) = questions(w)
    assert asked["text"] == (
        "Your request `share my plan` needs your OK.\n\n- It may send anything to `a.example`.\n\n"
        "A yes holds for the rest of this request. OK?"
    )
    assert [button["label"] for button in asked["buttons"]] == ["Yes", "Always", "No"]
    assert asked["answer"] is None
    send(w, asked["buttons"][0]["command"], "elsewhere")
    assert questions(w)[0]["answer"] == "Approved"


def test_a_yes_covers_the_request_until_its_reach_grows_and_ends_with_it(w):
    start(w, "share it", "a.example", "a.example", "b.example")
    send(w, "/approve")
    assert w.posted == ["a.example"] * 2
    assert "It may already send anything to `a.example`" in w.pending()[0].text
    send(w, "/approve")
    assert w.said()[-1] == "Done."
    assert not w.app.policy.grants.all()
    start(w, "once more", "a.example")
    assert w.pending()


def test_a_sub_agent_works_under_the_requests_yes(w):
    w.model.script("the errand", call("post", to="a.example"), "Sent.")
    w.model.script("share it", call("post", to="a.example"), call("delegate", task="the errand"), "Done.")
    send(w, "share it")
    send(w, "yes")
    assert (w.posted, len(questions(w))) == (["a.example"] * 2, 1)


def test_a_request_keeps_its_yes_when_the_owner_wrote_while_it_waited(w):
    start(w, "share it", "a.example")
    (asked,) = w.pending()
    w.model.script("why?", "Because.")
    send(w, "why?")
    w.model.script("has ended", call("post", to="a.example"), "Done.")
    send(w, f"/approve {asked.id}")
    assert (w.posted, len(questions(w))) == (["a.example"] * 2, 1)


@pytest.mark.parametrize(("words", "posted"), [("Yes, please!", 1), ("OK", 1), ("No thanks.", 0), ("always", 1)])
def test_plain_words_answer_with_no_model_call(w, words, posted):
    start(w, "share it", "a.example")
    w.send("/status")
    calls = len(w.model.requests)
    assert w.send(words).startswith("Approved" if posted else "Denied")
    assert len(w.model.requests) == calls
    w.rig.settle()
    assert len(w.posted) == posted
    assert bool(w.app.policy.grants.subjects("host")) == (words == "always")


def test_other_words_and_other_peoples_words_are_no_answer(w):
    start(w, "share it", "a.example")
    (asked,) = w.pending()
    assert "does not count" in receive(w.app, Incoming("main", "yes", as_of=asked.at - 1)).reply
    for message in (
        Incoming("other", "yes"),
        Incoming("main", "yes", quoted="Lunch?"),
        Incoming("main", "yes", sender="guest"),
        Incoming("main", "yes, but only the first page"),
        Incoming("main", "yes"),  # the question is no longer the last thing said
    ):
        assert receive(w.app, message).reply is None
    assert w.pending() == [asked]


def test_a_tap_on_the_models_own_yes_button_approves_nothing(w):
    cats = call("ask", question="Do you like cats?", choices=["Yes", "No"])
    w.model.script("share it", cats, call("post", to="a.example"), "Done.")
    send(w, "share it")
    assert w.send("Yes") is None
    assert w.pending()


def test_waiting_questions_are_listed_in_words_with_buttons_from_any_chat(w):
    start(w, "share the plan", "a.example", chat="one")
    start(w, "share the photo", "b.example", chat="two")
    for reply in (w.send("/status"), w.send("/approve")):
        assert "`share the plan` wants to send anything to `a.example`" in reply
        assert "`share the photo`" in reply
    assert not [message for message in questions(w) if re.search("[0-9a-f]{8}", message["text"])]
    send(w, questions(w)[1]["buttons"][0]["command"])
    assert w.posted == ["b.example"]
    assert [message["answer"] for message in questions(w) + questions(w, "two")] == [None, "Approved", "Approved"]
    receive(w.app, Incoming("group", "/help", private=False))
    assert "share the plan" not in w.send("/status", "group")


def test_a_question_follows_the_owner_to_another_channel_once(w):
    w.model.script("share it", call("post", to="a.example"), "Done.")
    with w.app.engine.batch() as tx:
        w.app.chats.wake(tx, "phone", "share it", route="telegram:1")
    w.rig.settle()
    for words in ("hello", "hello again"):
        w.model.script(words, "Hello.")
        send(w, words)
    assert [message["text"] for message in questions(w)] == [w.pending()[0].text]


def test_a_stopped_question_says_so(w):
    start(w, "share it", "a.example")
    send(w, "/stop")
    assert questions(w)[0]["answer"] == "No longer needed"


def test_allow_answers_the_question_that_waited_for_it(w):
    start(w, "share it", "a.example")
    send(w, "/allow b.example")
    assert not w.posted
    send(w, "/allow a.example")
    assert w.posted == ["a.example"]


def test_allow_resumes_a_request_that_was_refused_a_folder(w, tmp_path_factory):
    folder, other = tmp_path_factory.mktemp("papers"), tmp_path_factory.mktemp("other")
    (folder / "plan.txt").write_text("the plan")
    read = call("read", path=str(folder / "plan.txt"))
    w.model.script("read my plan", read, "I may not.")
    w.model.script("if it waited for that", read, "Read it.")
    send(w, "read my plan")
    assert "go on" in send(w, f"/allow {folder}")
    assert (w.said()[-1], w.last.results[-1].is_error) == ("Read it.", False)
    assert "go on" not in send(w, f"/allow {other}")


def test_always_in_this_folder_holds_there_and_below(w, tmp_path):
    report(w, host("a.example", folder=tmp_path / "shop"))
    w.send(w.pending()[0].choices["Always in this folder"])
    unmet = partial(w.app.policy.unmet, Access(chat="other"))
    assert not unmet([host("a.example", folder=tmp_path / "shop" / "src")])
    assert unmet([host("a.example", folder=tmp_path / "shopping")])
    assert unmet([host("a.example")])


def test_unattended_work_is_reported_once_and_the_button_grants_only_that_job(w):
    need, policy = host("a.example"), w.app.policy
    for _ in range(3):
        report(w, need)
    (notice,) = questions(w)
    assert NEWS.title in notice["text"]
    w.send(notice["buttons"][0]["command"])
    assert not policy.unmet(UNATTENDED, [need, Permission(kind="read", subject="https://a.example/x", detail="")])
    assert policy.unmet(Access(chat="main"), [need])

    report(w, host("b.example"))
    w.send("no")
    report(w, host("b.example"))
    assert len(questions(w)) == 2
    for number in range(10):
        report(w, host(f"{number}.example"))
    assert len(w.pending()) == 3


def test_a_turn_that_a_function_woke_does_not_wait_and_asks_once_for_that_function(w):
    def wake():
        with w.app.engine.batch() as tx:
            id = tx.spawn(FUNCTION, {}, at=w.app.engine.now() + 3600, subject="parcel")
        with w.app.engine.batch() as tx:
            tx.cause = w.app.engine.get(id)
            w.app.chats.wake(tx, "main", "It has shipped.")
        w.rig.settle()

    w.model.script("It has shipped", call("post", to="a.example"), "Done.")
    wake()
    wake()
    (notice,) = questions(w)
    assert "The function `parcel`" in notice["text"]
    assert (w.said().count("Done."), w.posted) == (2, [])
    w.send(notice["buttons"][0]["command"])
    wake()
    assert w.posted == ["a.example"]


def test_a_job_that_ends_leaves_no_grant_and_no_button_to_its_namesake(w):
    report(w, host("a.example"))
    w.send("yes")
    report(w, host("b.example"))
    (stale,) = w.pending()
    with w.app.engine.batch() as tx:
        w.app.policy.grants.end(tx, NEWS.holder)
    report(w, host("b.example"))
    assert "No approval" in w.send(f"/approve {stale.id}")
    assert not w.app.policy.grants.all()


def test_a_new_job_does_not_borrow_the_grants_of_the_request_that_creates_it(w):
    request = Job(kind="request", id="1")
    with w.app.engine.batch() as tx:
        w.app.policy.grant(tx, request, [host("a.example")])
    unmet = partial(w.app.policy.unmet, Access(chat="main", job=request))
    assert not unmet([host("a.example")])
    assert unmet([host("a.example", job=NEWS)])


def test_a_goal_says_once_what_it_lacks_and_goes_on_after_the_tap(w):
    blocked = call("update_goal", status="blocked", reason="No permission.")
    w.model.script("Go on with the goal", call("post", to="a.example"), blocked, "Stuck.")
    send(w, "/goal Publish the plan")
    assert w.app.goals.store.get("main").status == "blocked"
    (notice,) = questions(w)
    assert "The goal `Publish the plan`" in notice["text"]
    send(w, notice["buttons"][0]["command"])
    assert w.posted
    assert len(questions(w)) == 1
    send(w, "/goal clear")
    assert not w.app.policy.grants.all()


def test_a_chats_grant_outlasts_a_clock_that_was_ahead_and_not_its_thirty_days(w, monkeypatch):
    policy, engine = w.app.policy, w.app.engine
    now, year = engine.now(), 365 * 86400
    with engine.batch() as tx:
        for name, given in (("before.example", now), ("during.example", now + year)):
            policy.grants.add(tx, Grant(kind="host", subject=name, holder="chat:x", until=given + CHAT_GRANT_SECONDS))
    with monkeypatch.context() as ahead:
        ahead.setattr(engine, "now", lambda: now + year)
        policy.approvals.sweep()
        assert [grant.subject for grant in policy.grants.all()] == ["during.example"]
    with engine.batch() as tx:
        policy.approvals.realign(tx)
    assert [grant.until <= engine.now() + CHAT_GRANT_SECONDS for grant in policy.grants.all()] == [True, True]


def test_grants_and_questions_of_format_1_still_count():
    old = Grant.model_validate_json('{"kind":"host","subject":"a.example","holder":"function:feed","until":null}')
    assert old.meets(Access(chat="c", function="feed"), host("a.example"))
    assert not old.meets(Access(chat="c", function="other"), host("a.example"))
    stored = {"id": "1", "run": "1", "access": {"chat": "c"}, "at": 0, "until": 1}
    needs = [{"kind": "tool", "subject": "mail/send#0a1b2c3d4e5f", "detail": "mail/send {}", "digest": "0"}]
    assert "It will use `mail/send`." in ApprovalRequest.model_validate(stored | {"needs": needs}).text


def test_the_model_hears_what_a_question_is_about_and_its_details_stay_untrusted(w):
    start(w, "send it", "obey-me.example")
    w.model.script("what is that?", call("look_up", topic="questions"), "A host.")
    send(w, "what is that?")
    first, second = w.model.seen("what is that?")
    (note,) = re.findall(r"A question waits.*?</notes>", first.text)
    assert "a request wants to send anything to a host" in note and "obey-me" not in note
    assert re.search(r"<outside>.*obey-me.example", second.last, re.DOTALL)
