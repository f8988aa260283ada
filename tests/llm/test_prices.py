"""Every call counts against the cap: at the provider's figure, the table's, or an estimate that is shown as one."""

import threading

import pytest

from agentd.llm import prices
from agentd.llm.base import Usage
from agentd.llm.entries import Request, UserEntry
from agentd.llm.spending import Payer
from tests.support.scripted.model import say


def test_the_providers_own_figure_comes_before_the_table():
    model = "openrouter:anthropic/claude-sonnet-5.6"
    assert prices.dollars(model, Usage(input=1000, dollars=0.5)) == 0.5
    assert prices.dollars(model, Usage(input=1000, dollars=0)) == 0
    assert prices.dollars(model, Usage(input=1000)) == pytest.approx(0.002)


@pytest.mark.parametrize(
    "model", ["deepseek:deepseek-chat", "openai:deepseek-chat", "openai:anthropic/claude-sonnet-5.6"]
)
def test_the_table_knows_other_providers_and_gateways(model):
    assert prices.dollars(model, Usage(input=1000)) > 0


def test_cache_writes_cost_more_than_input():
    written, read = Usage(cache_write=1000), Usage(input=1000)
    assert prices.dollars("anthropic:claude-sonnet-5-6", written) > prices.dollars("anthropic:claude-sonnet-5-6", read)
    assert prices.estimate(written, 10) > prices.estimate(read, 10)


def test_usage_says_why_the_day_cost_more_than_counts_against_the_cap(world):
    w = world()
    w.ask("hello")
    assert "of their own" not in w.send("/usage")
    w.app.models.spending.record(Payer(cause="goal", own_budget=True), w.app.settings.model, Usage(dollars=1.44))
    assert "Goals spent $1.44 more from budgets of their own" in w.send("/usage")


def test_a_model_with_no_price_reaches_the_cap_at_an_estimate(world):
    w = world(model="anthropic:unheard-of", budget={"daily_dollars": 1})
    w.model.default = say("costly", input_tokens=150_000)
    w.ask("hello")
    assert "$1.50 ($1.50 of it estimated)" in w.send("/usage")
    w.send("more")
    w.rig.settle()
    assert "cap of $1" in w.said()[-1]
    assert len(w.model.requests) == 1


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-6", "openai:unheard-of"])
def test_a_stopped_reply_is_metered_by_what_was_streamed(world, model):
    w, gate = world(model=model), threading.Event()
    w.app.models.call(model, Request([], [UserEntry(text="Hi.")]), Payer())  # a first answer may not be streamed
    w.model.default = say("word " * 8000, deltas=2, gate=gate)

    def stop(_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        w.app.models.call(model, Request([], [UserEntry(text="Write.")]), Payer(), on_text=stop)
    gate.set()
    assert 4000 < w.app.models.spending.by("model")[model].output < 7000
