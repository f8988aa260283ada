"""One set of promises, kept on every provider's own protocol."""

import threading

import pytest
from PIL import Image

from agentd.errors import UserError
from agentd.llm import clients
from agentd.llm.base import Blocked, Usage
from agentd.llm.entries import Reply, Request, Result, UserEntry
from agentd.llm.spending import Payer
from agentd.safety.secrets import Secrets
from agentd.storage import extras
from agentd.storage.config import Settings, check_model
from agentd.storage.providers import KEY_NAMES, PROVIDERS
from tests.support.harness import until
from tests.support.scripted import openai_wire, openrouter_wire
from tests.support.scripted.model import Answer, Call, call, calls, error, in_turn, say
from tests.support.scripted.model_steps import REASONING, signature
from tests.support.world import is_summary

MODELS = {
    "anthropic": "anthropic:claude-sonnet-5-6",
    "responses": "openai:gpt-6.2-sol",
    "gemini": "google:gemini-3.8-flash",
    "deepseek": "deepseek:deepseek-v4-pro",
    "openrouter": "openrouter:anthropic/claude-sonnet-5.6",
    "openai": "openai:llama-3.3",
}
FIND = call("find", pattern="*")


@pytest.fixture(params=MODELS)
def w(request, world):
    w = world(model=MODELS[request.param])
    w.wire, w.streamed = request.param, []
    flash = w.app.feed.flash
    w.app.feed.flash = lambda *event, **data: w.streamed.append(data) or flash(*event, **data)
    yield w
    assert w.model.requests[0].provider == w.wire
    assert not [reason for _, reason in w.model.refused]


def signatures(request):
    """How many replies came back with what their model had signed them with."""
    if request.provider == "anthropic":
        return request.raw.count(b'"signature"')
    return request.raw.count(signature(request.model).encode())


def shown(w):
    """All that the chat was sent, streamed or whole."""
    return str(w.streamed + w.app.feed.after("main", "0-0"))


def metered(w, monkeypatch):
    usages = []
    monkeypatch.setattr(w.app.models.spending, "record", lambda payer, model, usage, *_, **__: usages.append(usage))
    return usages


def test_a_tool_turn_returns_the_reasoning_to_the_model_and_shows_none(w):
    w.model.script("look", w.file("a.txt", "alpha").but(text="Reading."), say("It says alpha.", deltas=3))
    assert w.ask("look") == "It says alpha."
    assert "alpha" in w.last.results[0].text
    assert "read" in w.last.tools and w.last.system
    assert signatures(w.last) == (w.wire != "openai")
    assert w.ask("thanks") == "ok"
    assert "Reading." in shown(w) and REASONING not in shown(w)


@pytest.mark.parametrize("same_index", [False, True])
def test_parallel_calls_each_get_their_result(w, same_index):
    w.model.script("both", calls(w.file("a.txt", "alpha"), w.file("b.txt", "beta"), same_index=same_index), "done")
    assert w.ask("both") == "done"
    first, second = w.last.results
    assert "alpha" in first.text and "beta" in second.text


@pytest.mark.parametrize(
    ("answer", "stop", "text"),
    [
        (say("Half", stop_reason="max_tokens"), "length", "Half"),
        (call("find", pattern="*").but(stop_reason="max_tokens"), "length", ""),
        (call("find", pattern="*").but(stop_reason="refusal"), "refusal", None),
        (say("", thinking=False), "end", ""),
    ],
    ids=["long text", "long call", "declined", "empty"],
)
def test_a_reply_that_is_not_whole_holds_no_call(w, answer, stop, text):
    w.model.default = answer
    reply = w.app.models.call(MODELS[w.wire], Request([], [UserEntry(text="hi")], max_tokens=100), Payer())
    assert (reply.stop, reply.calls) == (stop, ()) and text in (None, reply.text)


def test_a_reply_stored_before_replies_had_state_is_sent(w):
    stored = {"role": "reply", "model": MODELS[w.wire], "calls": [{"id": "call_1", "name": "find", "arguments": {}}]}
    entries = [UserEntry(text="hi"), Reply.model_validate(stored), Result(call="call_1", text="a.txt")]
    assert w.app.models.call(MODELS[w.wire], Request([], entries), Payer()).text == "ok"
    assert w.last.results[0].text == "a.txt"


def test_a_picture_reaches_the_model(w):
    Image.new("RGB", (8, 8)).save(w.home.workspace / "dot.png")
    w.model.script("look", call("read", path="dot.png"), "A dot.")
    assert w.ask("look") == "A dot."
    assert w.last.images == 1


def test_an_overflow_is_compacted_and_the_turn_goes_on(w):
    w.ask("hello")
    w.ask("word " * 4000)
    w.model.window = w.last.size // 4 + 1500
    assert w.ask("more " * 3000) == "ok"
    assert any(map(is_summary, w.model.requests))
    assert w.model.refused and all("token" in reason for _, reason in w.model.refused)
    w.model.refused.clear()


@pytest.mark.parametrize("how", ["close", "break", "error"])
def test_a_cut_stream_runs_no_tool_and_is_tried_again(w, how):
    write = call("write", path="never.txt", content="x")
    broken = error(503, mid_stream=True) if how == "error" else write.but(cut=how)
    w.model.script("go", in_turn(broken, say("whole")))
    assert w.ask("go") == "whole"
    assert not (w.home.workspace / "never.txt").exists()


def test_a_killed_worker_goes_on_with_each_providers_reasoning(fresh):
    fresh.start(**fresh.model.environment)
    gate = threading.Event()
    for wire, model in MODELS.items():
        fresh.model.script(f"{wire} task", call("bash", command="env"), say("all done", gate=gate))
        fresh.send(wire, f"/model {model}")
        fresh.send(wire, f"{wire} task")
    until(lambda: all(len(fresh.model.seen(f"{wire} task")) == 2 for wire in MODELS))
    fresh.crash("worker")
    gate.set()
    for wire in MODELS:
        fresh.heard(wire, "all done")
        again = fresh.model.seen(f"{wire} task")[2]
        assert (again.provider, signatures(again)) == (wire, wire != "openai")
        assert "PATH=" in again.results[0].text and "API_KEY" not in again.results[0].text
    assert not fresh.model.refused


def test_a_history_of_every_other_model_can_be_taken_over(w):
    w.model.script("look", w.file("a.txt", "alpha"), "done")
    own = MODELS[w.wire]
    for model in [own, *(model for model in MODELS.values() if model != own), own]:
        w.send(f"/model {model}")
        assert w.ask("look") == "done"
        assert model.endswith(w.last.model)
    assert w.last.text.count("alpha") == len(MODELS) + 1


def test_a_fallback_takes_over_in_mid_turn(world):
    w = world(model=MODELS["anthropic"], fallback_models=[MODELS["gemini"], MODELS["deepseek"]])
    read = w.file("a.txt", "alpha")
    w.model.script("look", read, read, "done")
    w.model.when(lambda request: request.provider == "anthropic" and request.results, error(402))
    w.model.when(lambda request: request.provider == "gemini" and request.text.count("alpha") == 2, error(402))
    assert w.ask("look") == "done"
    assert w.last.provider == "deepseek" and not w.model.refused


def test_a_stream_is_stopped_at_once_and_metered_by_its_length(w, monkeypatch):
    w.ask("hello")  # a first answer may be held back, in case it is reasoning
    usages = metered(w, monkeypatch)
    w.model.script("essay", say("word " * 1400, deltas=2, gate=threading.Event()))
    w.send("essay")
    turn = threading.Thread(target=w.rig.settle)
    turn.start()
    until(lambda: "word word" in shown(w))
    w.send("/stop")
    for ctx in list(w.rig.runner.active.values()):
        ctx.interrupt()  # As a worker does when it hears of the stop.
    turn.join()
    until(lambda: w.last.aborted)
    assert usages[0].output >= 900 and usages[0].total > 1500


@pytest.mark.parametrize("wire", ["responses", "gemini", "deepseek"])
def test_reasoning_survives_pruning(world, wire):
    w = world(model=MODELS[wire])
    w.model.script("look", *(w.file(f"{n}.txt", f"word{n} " * 3000) for n in range(8)), "done")
    w.ask("look")
    before = w.last
    w.ask_cold("and now?")
    assert w.last.size < before.size / 2
    assert signatures(w.last) >= 8 and not w.model.refused


def test_a_rewritten_reply_loses_the_providers_copy_of_its_words(world):
    w = world()
    reply = w.app.models.call(MODELS["deepseek"], Request([], [UserEntry(text="hi")]), Payer())
    assert reply.but(tokens=0).state and not reply.but(text="[set aside]").state


def test_gemini_behind_chat_completions_gets_its_signatures_back(world):
    w = world(model="openai:gemini-3.8-flash")
    w.model.script("both", calls(w.file("a.txt", "alpha"), w.file("b.txt", "beta"), same_index=True), "done")
    assert w.ask("both") == "done"
    assert signatures(w.last) == 1 and len(w.last.results) == 2


@pytest.mark.parametrize("model", ["openai:qwen3", "ollama:qwen3", "openrouter:qwen/qwen3", MODELS["deepseek"]])
@pytest.mark.parametrize("deltas", [1, 100])
def test_think_tags_reach_no_chat(world, model, deltas):
    w, streamed = world(), []
    w.model.key = None
    w.model.default = call("find", pattern="*").but(text="<think>\nhidden\n</think>\n\nVisible", deltas=deltas)
    reply = w.app.models.call(model, Request([], [UserEntry(text="hi")]), Payer(), on_text=streamed.append)
    assert reply.text == "".join(streamed).strip() == "Visible"


@pytest.mark.parametrize(
    ("said", "kept"), [("hidden\n</think>\n\nVisible", "Visible"), ("It ends with `</think>`.",) * 2]
)
def test_thinking_that_the_template_opened_is_left_out_of_the_answer(world, said, kept):
    w = world(model="openai:qwen3")
    w.model.default = say(said)
    assert w.ask("hi") == kept


@pytest.mark.parametrize("deltas", [1, 7, 100])
@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("hidden\n</think>\nVisible", "Visible"),
        ("hidden ```code``` hidden.</think>Visible", "Visible"),
        ("One. <think>hidden `x`</think>Two.\n<think>\nhidden\n</think>\n\nThree.", "One. Two.\nThree."),
        ("One.\n<think>hidden and cut", "One.\n"),
        ("Use `<think>` or\n```\n<think>x</think>\n```\nif a <",) * 2,
        ("The <think> tag is one.",) * 2,
    ],
)
def test_reasoning_is_streamed_neither_the_first_time_nor_later(world, said, kept, deltas):
    w = world()
    clients._direct.cache_clear()
    w.model.default = call("find", pattern="*").but(text=said, deltas=deltas, thinking=False)
    for _ in range(2):
        streamed = []
        reply = w.app.models.call("openai:qwen3", Request([], [UserEntry(text="hi")]), Payer(), on_text=streamed.append)
        assert reply.text == "".join(streamed) == kept


@pytest.mark.parametrize(("model", "first"), [("openai:qwen3", say("Plain.")), ("openai:mine", FIND.but(text="So."))])
def test_reasoning_stays_hidden_after_a_reply_that_had_none(world, model, first):
    w, request = world(), Request([], [UserEntry(text="hi")])
    clients._direct.cache_clear()
    for answer in (first, FIND.but(text="hidden for a while</think>Visible")):
        w.model.default, streamed = answer.but(deltas=20, thinking=False), []
        w.app.models.call(model, request, Payer(), on_text=streamed.append)
    assert "".join(streamed) == "Visible"


def test_a_first_reply_that_ends_before_its_reasoning_does_shows_nothing(world):
    w = world()
    clients._direct.cache_clear()
    w.model.default = say("hidden and cut", stop_reason="max_tokens", thinking=False)
    assert w.app.models.call("openai:qwen3", Request([], [UserEntry(text="hi")]), Payer()).text == ""


def test_a_server_may_repeat_its_ids_and_write_broken_calls(world, monkeypatch):
    w = world(model="openai:qwen3")
    monkeypatch.setattr(openai_wire, "new_id", lambda prefix: f"{prefix}0")
    broken = Answer(calls=(Call("no such.tool", '{"path": '),))
    w.model.script("go", calls(w.file("a.txt", "alpha"), w.file("b.txt", "beta")), broken, "done")
    assert w.ask("go") == "done"
    assert "alpha" in w.last.text and "beta" in w.last.text and not w.model.refused


def test_claude_through_openrouter_is_cached_and_its_cost_is_passed_on(world, monkeypatch):
    w = world(model=MODELS["openrouter"])
    usages = metered(w, monkeypatch)
    w.ask("one")
    w.ask("two")
    assert usages[0].cache_write and usages[1].cache_read
    assert usages[1].total == w.last.usage["total_tokens"]
    assert usages[1].dollars == openrouter_wire.COST
    assert "cache_control" in w.last.body or "cache_control" in str(w.last.messages[-1])


def test_openais_cache_writes_are_counted(world, monkeypatch):
    w = world(model=MODELS["responses"])
    usages, w.model.cache_writes = metered(w, monkeypatch), True
    w.ask("one")
    size = w.last.usage["input_tokens"]
    assert usages == [Usage(input=size - size // 2, cache_write=size // 2, output=1)]


@pytest.mark.parametrize("wire", ["anthropic", "responses", "gemini", "deepseek", "openrouter"])
def test_effort_is_sent_in_each_providers_words(world, wire):
    w = world(model=MODELS[wire], effort="High")
    w.ask("hi")
    assert b'"high"' in w.last.raw.lower()


def test_background_work_keeps_the_small_models_own_effort(world):
    w = world(effort="high")
    w.app.models.call(w.app.models.small, Request([], [UserEntry(text="hi")]), Payer())
    assert "output_config" not in w.last.body


def test_the_workspace_id_is_sent_to_anthropic(world):
    w = world(anthropic_workspace="wrkspc_01")
    w.ask("hi")
    assert w.last.headers["anthropic-workspace-id"] == "wrkspc_01"


@pytest.mark.parametrize("wire", MODELS)
def test_a_wrong_key_names_its_secret(world, wire):
    w = world()
    w.model.key = "another"
    with pytest.raises(Blocked, match=f"agentd secrets set {MODELS[wire].partition(':')[0].upper()}_API_KEY"):
        w.app.models.call(MODELS[wire], Request([], [UserEntry(text="hi")]), Payer())


@pytest.mark.parametrize("works", [True, False])
def test_a_missing_sdk_is_installed_or_the_turn_waits_and_says_why(world, monkeypatch, works):
    def ensure(extra):
        if not works:
            raise UserError(f"Run `agentd install {extra}`.")

    monkeypatch.setattr(clients, "_installed", set())
    monkeypatch.setattr(extras, "is_installed", lambda extra: False)
    monkeypatch.setattr(extras, "ensure", ensure)
    w = world(model=MODELS["gemini"])
    w.send("hi")
    w.rig.settle()
    said = str(w.app.feed.after("main", "0-0"))
    assert "Installing the library for Google Gemini" in said
    assert bool(w.model.requests) == works != ("agentd install google`. The work is kept" in said)


def test_each_sdk_is_an_extra():
    assert all(extras.requirements(info.extra) for info in PROVIDERS.values() if info.extra)


def test_every_providers_key_is_hidden(world, monkeypatch):
    for name in KEY_NAMES:
        monkeypatch.setenv(name, f"value-of-{name}.")
    assert "value-of" not in Secrets(world().home).redact(" ".join(f"value-of-{name}." for name in KEY_NAMES))


def test_an_unknown_provider_is_refused_with_the_likely_one():
    with pytest.raises(ValueError, match="Did you mean openrouter"):
        check_model("open-router:some/model")


def test_the_small_model_is_of_the_same_provider(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert clients.small_model(Settings(model="openai:gpt-6.2-sol")) == "openai:gpt-6-luna"
    assert clients.small_model(Settings(model="openai:qwen3", openai_url="http://127.0.0.1:1")) == "openai:qwen3"
