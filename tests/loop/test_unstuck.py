"""Nothing that a model writes, and nothing that is waited for, leaves a conversation stuck or silent."""

import json

import pytest
from PIL import Image

from agentd.llm.models import CHANGED
from agentd.loop.acting import BLOCKING_TIMEOUT
from tests.support.scripted.model import Answer, Call, call, error, in_turn, say
from tests.support.world import is_summary

MODELS = ["anthropic:claude-sonnet-5-6", "openai:gpt-5"]


def awaiting_approval(w):
    w.model.script("change it", w.file("inbox/page", "outside words"), call("write", path="SOUL.md", content="new"))
    w.send("change it")
    w.rig.settle()
    assert w.app.policy.approvals.pending("main")


def approve(w):
    before = len(w.model.requests)
    w.send("/approve")
    w.rig.settle()
    assert (w.home.workspace / "SOUL.md").read_text() == "new"
    turn = next(request for request in w.model.requests[before:] if request.tools)  # not a background summary
    assert "has ended" in turn.text


@pytest.mark.parametrize("has_goal", [False, True])
def test_a_question_left_open_holds_up_a_wake_up_only_for_a_while(world, has_goal):
    w = world()
    if has_goal:  # only a turn of the owner's waits for an answer, so the goal's own must be over
        w.model.script("tidy up", call("update_goal", status="waiting", until="2h"), "later")
        w.ask("/goal tidy up")
    awaiting_approval(w)
    w.wake("main")
    assert "rounds" not in w.last.text
    (turn,) = w.app.engine.runs(kind="turn", status="waiting")
    assert w.app.engine.query("ZSCORE", "due", turn.id)
    job = w.app.engine.runs(kind="job")[0]
    w.app.engine.query("HSET", f"run:{job.id}", "created", job.created - BLOCKING_TIMEOUT)
    w.app.engine.query("ZADD", "due", 0, turn.id)
    w.rig.settle()
    assert "rounds" in w.last.text
    approve(w)
    (woken, *_) = (request for request in w.model.requests if "has ended" in request.text)
    assert ("Go on with the goal" in woken.text.partition("has ended")[2]) == has_goal


def test_a_job_still_reports_if_its_call_was_summarised(world):
    w = world()
    awaiting_approval(w)
    w.send("/compact")
    w.ask("meanwhile")
    w.ask("/compact")
    w.ask("and again")
    assert f"Job {w.app.engine.runs(kind='job')[0].id} (write) is running" in w.last.text
    approve(w)


@pytest.mark.parametrize("model", MODELS)
def test_no_arguments_spoil_the_transcript(world, model):
    w = world(model=model)
    odd = [r'"\ud83d"', r'"a\u0000b"', "NaN", "9" * 5000, *("[" * depth + "]" * depth for depth in (198, 230, 5000))]
    w.model.script("go", Answer(calls=tuple(Call("read", f'{{"path": {value}}}') for value in odd)), "went on")
    assert w.ask("go") == "went on"
    assert len(w.last.results) == len(odd)


@pytest.mark.parametrize("model", MODELS)
def test_half_a_character_does_not_lose_an_answer_or_an_error(world, model, caplog):
    caplog.set_level("ERROR")  # xdist cannot pass on a log that holds half a character
    w = world(model=model)
    w.model.script("smile", "a \ud83d b")
    assert w.ask("smile") == "a ? b"
    w.model.script("fail", error(400, message="no \ud83d"))
    assert "refused the request: no ?" in w.ask("fail")
    assert w.ask("again") == "ok"


def test_a_long_retry_after_is_told_and_another_model_ends_it(world):
    w = world()
    w.model.default = in_turn(error(429, retry_after=7200), "at once")
    w.send("hello")
    w.rig.settle()
    assert "unavailable" in w.said()[0]
    assert w.ask("/model openai:gpt-5") == "at once"


def test_a_message_outwaits_the_download_of_a_local_model(world):
    w = world(model="local:some/model")
    state = w.home.local / "model.json"
    state.write_text(json.dumps({"model": "local:some/model", "problem": "It is being downloaded."}))
    w.send("hello")
    w.rig.settle()
    assert "downloaded" in w.said()[0]
    assert w.app.engine.runs(kind="turn")[0].attempts == 0
    state.write_text(json.dumps({"model": "local:some/model", "key": w.model.key, "url": f"{w.model.url}/v1"}))
    w.app.engine.emit(CHANGED)
    w.rig.settle()
    assert w.said()[-1] == "ok"


def test_the_conversations_own_model_summarises_if_no_other_can(world, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    w = world()
    w.send("/model openai:gpt-5")
    w.ask("hello")
    w.send("/compact")
    w.rig.settle()
    assert "Compacted" in w.said()[-1]


def test_a_large_system_prompt_does_not_make_every_turn_compact(world):
    w = world(context_window=12_000)
    w.file("USER.md", "Likes bees. " * 1900)
    for number in range(16):
        w.ask(f"message {number} " + "filler " * 200)
    assert 1 <= sum(map(is_summary, w.model.requests)) <= 4


def test_what_is_said_before_a_call_is_streamed_to_its_end(world, monkeypatch):
    w = world()
    pieces = []
    monkeypatch.setattr(w.app.feed, "flash", lambda *_, text="", **__: pieces.append(text))
    w.model.script("look", w.file("a", "A").but(text="Let me look.", deltas=3), "")
    w.ask("look")
    assert "".join(pieces) == "Let me look."


def test_a_broken_openai_stream_runs_no_tool_and_is_retried(world):
    w = world(model="openai:gpt-5")
    w.model.script("go", in_turn(call("write", path="f", content="x").but(cut="break"), "recovered"))
    assert w.ask("go") == "recovered"
    assert not (w.home.workspace / "f").exists()


def test_new_does_not_wait_behind_a_compaction_that_has_no_model(world):
    w = world()
    w.ask("the first words")
    w.model.default = error(402)
    w.model.when(is_summary, error(402))
    w.send("/compact")
    w.rig.settle()
    w.send("/new")
    w.rig.settle()
    assert not w.app.transcripts.load("main").entries


def test_a_refusal_spares_the_summary_unless_it_comes_again(world):
    w = world()
    w.ask("hello")
    w.ask("/compact")
    w.model.default = say("", stop_reason="refusal")
    for is_kept in (True, True, False):
        assert "declined" in w.ask("something")
        assert ("The story so far." in w.last.text) == is_kept


def test_left_out_pictures_are_reported_once_in_each_turn(world):
    w = world()
    w.model.when(lambda request: b'"base64"' in request.raw, error(400))
    Image.new("RGB", (8, 8)).save(w.home.workspace / "photo.png")
    for turn in (1, 2):
        w.model.script(f"look {turn}", call("read", path="photo.png"), call("read", path="./photo.png"), "Blind.")
        assert w.ask(f"look {turn}") == "Blind."
        assert sum("without this chat's pictures" in text for text in w.said()) == turn
