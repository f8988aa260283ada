"""What the owner and the model are told about secrets, undo, accounts and work that goes on."""

import re

import pytest

from agentd.loop.continuing import only_continues
from agentd.loop.intake import Incoming, receive
from tests.support.scripted.model import call, say

KEY = "sk-live-4eC39HqLyjWDarjtT1zdp7dc"


def result(w, tool_call):
    request = f"Step {len(w.model.requests)}."
    w.model.script(request, tool_call, lambda request: request.results[-1].text)
    return w.ask(request)


@pytest.mark.parametrize("given", [KEY, KEY.upper(), KEY[:14]])
def test_the_preview_of_forget_does_not_send_the_text_again(world, given):
    w = world()
    w.ask(f"my shop key is {KEY}, keep it")
    w.send(f"/forget {given}")
    shown = "\n".join(w.said())
    assert "my shop key is [hidden], keep it" in shown
    assert KEY[10:14].lower() not in shown.lower() and KEY[14:] not in shown


def test_the_models_offer_to_forget_does_not_show_the_text_as_it_runs(world):
    w = world()
    result(w, call("forget", text=KEY))
    events = str(w.app.engine.query("XRANGE", "feed:main", "-", "+"))
    assert "summary" in events and "I found" in events and KEY not in events


def test_a_stored_secret_is_bound_without_its_value(world):
    w = world()
    w.send("/secret SHOP tea-for-two")
    w.send("/secret SHOP@shop.example")
    button = w.app.feed.messages("main")[-1]["buttons"][0]
    assert w.send(button["command"]).startswith("`SHOP` may now go to `shop.example`.")
    assert w.ask("hello") == "ok" and w.app.secrets.get("SHOP") == "tea-for-two"
    assert "No secret" in w.send("/bind OTHER shop.example") and "NAME HOST" in w.send("/bind SHOP")
    assert "private" in receive(w.app, Incoming("group", "/bind SHOP b.example", private=False)).reply
    assert w.app.secrets.grants() == {"SHOP": ["host:shop.example"]}


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "MAIL_ADA_1234", "CALENDAR_HOME"])
def test_the_keys_of_providers_and_accounts_are_not_bound_from_a_chat(world, name):
    w = world()
    w.app.secrets.set(name, "tea-for-two")
    assert f"agentd secrets grant {name} host:shop.example" in w.send(f"/bind {name} shop.example")
    assert not w.app.secrets.hosts(name)


def test_only_words_that_ask_for_nothing_new_continue_a_request():
    assert all(map(only_continues, ["done, go on", "Continue!", "I\u2019ve signed in, try again", "ok go ahead"]))
    assert not any(map(only_continues, ["thanks", "don't go on", "delete it and continue", "not done", ""]))
    assert not any(map(only_continues, ["you can go", "I can do it", "go to the shop"]))


def test_undo_says_that_installed_packages_stay(world):
    w = world()
    result(w, call("bash", command="echo nothing to install > a.txt"))
    assert "packages" not in w.send("/undo")
    result(w, call("bash", command="install -D /bin/true ~/.local/bin/tool && touch b.txt"))
    told = w.send("/undo")
    assert "b.txt" in told and "installed packages" in told and "/packages clear" in told


def test_the_model_is_led_to_the_commands_that_add_an_account(world):
    w = world()
    manual = result(w, call("skill", name="manual"))
    assert "adding mail, calendars" in w.last.system
    assert "`agentd mail add ADDRESS`" in manual and "`agentd calendar add URL --user NAME`" in manual


def test_a_figure_in_the_middle_of_a_result_is_found_after_compacting(world):
    w = world()
    rows = "nothing of note\n" * 300
    w.model.script("Read the bill", w.file("bill.txt", f"{rows}Total: 4,817.35\n{rows}"), say("Read."))
    w.ask("Read the bill")
    (w.home.workspace / "bill.txt").unlink()
    w.ask("/compact")
    assert "the file that a summary names" in result(w, call("recall", query="total"))
    assert "4,817.35" not in w.last.text
    path = re.search(r"words are in (/\S+\.txt)", w.last.text)[1]
    assert "4,817.35" in result(w, call("grep", pattern="Total", path=path))
    assert "4,817.35" in result(w, call("read", path=path))
