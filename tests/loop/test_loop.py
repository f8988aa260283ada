"""A turn, through the HTTP API."""

import threading

import pytest

from tests.support.harness import unique, until
from tests.support.scripted.model import Answer, Call, call, calls, error, in_turn, say


def test_the_answer_streams_and_the_events_resume(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, call("find", pattern="*.md"), say("one two three", deltas=3, gate=gate))
    events = daemon.events(chat)
    daemon.send(chat, "warm up")
    next(event for event in events if event["type"] == "done")
    daemon.send(chat, chat)
    seen = []
    for event in events:
        seen.append(event)
        if event["type"] == "delta":
            gate.set()
        if event["type"] == "done":
            break
    assert [event["type"] for event in seen if event["type"] != "delta"] == ["message", "tool", "message", "done"]
    assert "one two three".startswith(seen[2]["text"])
    assert next(daemon.events(chat, seen[1]["cursor"]))["text"] == "one two three"


def test_a_repeated_id_is_the_same_message(daemon, chat):
    for _ in range(2):
        daemon.send(chat, "hello", id="first")
        daemon.heard(chat, "ok")
    assert [(message["role"], message["text"]) for message in daemon.messages(chat)] == [
        ("user", "hello"),
        ("assistant", "ok"),
    ]


def test_conversations_run_side_by_side(daemon, chat):
    gate = threading.Event()
    daemon.model.script(chat, say("late", gate=gate))
    daemon.send(chat, chat)
    assert daemon.ask(unique(), "hello") == "ok"
    gate.set()
    daemon.heard(chat, "late")


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "part"),
    [
        ("POST", "x/messages", b"{broken", 400, "Invalid JSON"),
        ("POST", "x/messages", {"txt": "hi"}, 400, "text"),
        ("POST", "x/messages", {"text": " "}, 400, "empty"),
        ("POST", "x/messages", {"text": "a" * 200_001}, 413, "200,000"),
        ("POST", "n" * 300 + "/messages", {"text": "hi"}, 400, "name"),
        ("GET", "x/messages?limit=many", None, 400, "limit"),
    ],
    ids=["json", "field", "empty", "long", "name", "limit"],
)
def test_bad_requests_are_told_why(daemon, method, path, body, status, part):
    answer = daemon.http(method, f"/api/conversations/{path}", body)
    assert answer[0] == status
    assert part in answer[1]["error"]


def test_only_health_needs_no_token(daemon):
    assert daemon.http("GET", "/health", headers={})[0] == 200
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert daemon.http("POST", "/api/conversations/x/messages", {"text": "hi"}, headers)[0] == 401


@pytest.mark.parametrize(
    "spoil",
    [
        {"cut": "close"},
        {"cut": "break"},
        {"stop_reason": "max_tokens"},
        {"stop_reason": "schema_enforcement_failed"},
        {"stop_reason": "model_context_window_exceeded"},
    ],
    ids=str,
)
def test_a_spoilt_response_runs_no_tool(daemon, chat, spoil):
    daemon.model.script(chat, in_turn(call("write", path=chat, content="x").but(**spoil), say("recovered")))
    assert daemon.ask(chat, chat) == "recovered"
    assert not (daemon.workspace / chat).exists()


@pytest.mark.parametrize(
    "failure", [error(529), error(500), error(429, retry_after=0), error(529, mid_stream=True)], ids=range(4)
)
def test_an_error_that_may_pass_is_retried(daemon, chat, failure):
    daemon.model.script(chat, in_turn(failure, say("recovered")))
    assert daemon.ask(chat, chat) == "recovered"
    assert daemon.replies(chat) == ["recovered"]


def test_a_paused_turn_is_sent_back_unchanged(daemon, chat):
    daemon.model.script(chat, say("searching", stop_reason="pause_turn"), say("found"))
    assert daemon.ask(chat, chat) == "found"
    assert daemon.model.seen(chat)[-1].body["messages"][-1]["role"] == "assistant"


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (say("half a th", stop_reason="max_tokens"), "Cut off"),
        (say("forbidden words", stop_reason="refusal"), "declined"),
        (say(""), "without a word"),
        (error(400, message="something odd"), "something odd"),
    ],
    ids=["length", "refusal", "empty", "invalid"],
)
def test_an_odd_ending_is_explained_and_the_chat_goes_on(daemon, chat, answer, told):
    daemon.model.script(chat, answer)
    reply = daemon.ask(chat, chat)
    assert told in reply
    assert "forbidden" not in reply
    daemon.model.script(chat)
    assert daemon.ask(chat, "hello again") == "ok"


@pytest.mark.parametrize(
    ("step", "part"),
    [
        (call("read"), "path: Field required"),
        (call("read", path="no-such-file"), "No such file"),
        (call("teleport"), "no tool named teleport"),
        (Answer(calls=[Call("bash", "{broken")]), "not a JSON object"),
    ],
    ids=["argument", "error", "name", "json"],
)
def test_a_wrong_call_is_an_observation(daemon, step, part):
    result = daemon.use(step)
    assert result.is_error
    assert part in result.text


def test_calls_keep_their_order_and_reads_overlap(daemon, chat):
    (daemon.workspace / chat).mkdir()
    (daemon.workspace / chat / "big").write_text("filler\n" * 1_000_000)
    slow = call("read", path=f"{chat}/big", offset=1_000_000)
    path = f"{chat}/small"
    daemon.use(calls(call("write", path=path, content="written first"), slow, slow, call("read", path=path)), chat)
    assert daemon.model.requests[-1].results[-1].text == "written first"
    first, second, *_ = (step for step in daemon.app.engine.steps(_turn(daemon, chat).id) if "read" in step.name)
    assert second.at < first.at + first.seconds


def _turn(daemon, chat):
    return until(lambda: daemon.app.engine.runs(kind="turn", conversation=chat))[0]


def test_near_the_step_limit_the_model_is_told_to_wrap_up(daemon, chat):
    daemon.model.script(chat, *(call("find", pattern=f"none-{number}", path="SOUL.md") for number in range(60)))
    assert "limit of 50 steps" in daemon.ask(chat, chat)
    assert ["Wrap up" in request.last for request in daemon.model.seen(chat)] == [False] * 47 + [True, False, False]


@pytest.mark.parametrize("period", [1, 2])
def test_a_model_that_goes_in_circles_is_warned_then_stopped(daemon, chat, period):
    daemon.model.script(chat, *(call("read", path=f"missing-{number % period}") for number in range(30)))
    assert "kept repeating" in daemon.ask(chat, chat)
    requests = daemon.model.seen(chat)
    assert len(requests) == 5 * period
    assert "You are repeating" in requests[3 * period].last


def test_a_changed_identity_file_arrives_as_a_note_and_keeps_the_cache(daemon, chat):
    user = daemon.workspace / "USER.md"
    daemon.ask(chat, "hello")
    before = daemon.model.requests[-1]
    user.write_text("Keeps bees.")
    try:
        daemon.ask(chat, "again")
        after = daemon.model.requests[-1]
        daemon.ask(unique(), "hello")
    finally:
        user.unlink()
    assert (after.body["system"], after.body["tools"]) == (before.body["system"], before.body["tools"])
    assert "Added: Keeps bees." in after.last
    assert "Keeps bees." in daemon.model.requests[-1].system
