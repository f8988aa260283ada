"""Places where the owner, with only a chat, would otherwise be stuck or misled."""

import pytest

from agentd.errors import UserError
from agentd.loop.intake import Incoming, receive
from agentd.safety.addresses import Address
from tests.control.test_control import buttons, look
from tests.sidecar.test_reach import Home
from tests.support.functions import source_of
from tests.support.scripted.model import call


@pytest.fixture
def taxes(tmp_path):
    (folder := tmp_path / "my taxes").mkdir()
    (folder / "due.txt").write_text("in April")
    return folder


@pytest.mark.parametrize("how", ["refused", "asked"])
def test_a_closed_folder_gets_a_button_that_opens_it_and_resumes_the_request(world, taxes, how):
    w, read = world(), call("read", path=str(taxes / "due.txt"))
    first = [read, "I cannot get there."] if how == "refused" else [f"Send `/allow {taxes}`."]
    w.model.script("Go on with the owner's request", read, lambda request: request.results[-1].text)
    w.model.script("When is it due?", *first)
    assert w.ask("When is it due?").startswith(f"Open the folder `{taxes}`?")
    assert not w.app.policy.folders()
    w.send(buttons(w)["Open it"])
    w.rig.settle()
    assert "in April" in w.said()[-1]


def test_no_button_opens_the_home_a_hidden_folder_or_one_that_is_not_needed(world, taxes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".keys").mkdir()
    w = world()
    other_way = [call("read", path=str(taxes)), call("write", path="a.txt", content="a"), "Done."]
    folders = ["~", "~/.keys", "~/missing", "/etc", w.home.root, w.home.workspace]
    for number, steps in enumerate([other_way, *([f"Send /allow {folder}."] for folder in folders)]):
        w.model.script(f"case {number}", *steps)
        assert w.ask(f"case {number}") == steps[-1]


def test_undo_that_takes_back_the_last_turn_once_and_otherwise_goes_to_the_model(world):
    w = world()
    for name in "ab":
        w.model.script(f"Write {name}", call("write", path=name, content=name), "Written.")
        w.ask(f"Write {name}")
    calls, message = len(w.model.requests), Incoming("main", "Oops, undo that please!")
    assert receive(w.app, message).reply == receive(w.app, message).reply
    assert len(w.model.requests) == calls
    assert [(w.home.workspace / name).exists() for name in "ab"] == [True, False]
    w.model.script("Call me Al", "I will.")
    w.ask("Call me Al")
    assert w.send("undo that") is None and (w.home.workspace / "a").exists()


def test_look_up_narrows_settings_and_grants_by_name(world):
    w = world(allow_private=["10.0.0.9:81"])
    assert [line[:10] for line in look(w, "settings", "TimeZone").text.splitlines()[:-1]] == ["timezone ="]
    assert "budget.daily_dollars = 25" in (found := look(w, "settings", "daily budget").text) and "effort" not in found
    assert "(terminal only)" in (found := look(w, "settings", "allow_private").text) and "10.0.0.9" not in found
    assert "No setting matches" in look(w, "settings", "zebra").text
    for host in ("a.example", "zoo.example"):
        w.send(f"/allow {host}")
    assert "zoo.example" in (found := look(w, "grants", "zoo").text) and "a.example" not in found


def test_a_password_on_another_port_names_the_cause_and_a_fix_that_works_in_a_chat(world):
    w, address = world(), Address.parse("https://shop.example:8443/login")
    w.send("/secret SHOP@shop.example tea-for-two")
    with pytest.raises(UserError, match=r"only to shop.example. The port differs.*`/secret SHOP@shop.example:8443`"):
        w.app.secrets.fill("{secret:SHOP}", address)
    w.send("/secret SHOP@shop.example:8443 tea-for-two")
    assert w.app.secrets.fill("{secret:SHOP}", address) == "tea-for-two"


def test_the_question_about_a_watcher_says_what_it_does_before_any_code(world):
    home = Home(world())
    home.write(source_of("watch", '"""Tell of [cheap](x) bikes."""', 'every="1h", hosts=["shop.example"]'))
    words, code, _ = home.questions[0].text.split("```")
    assert "`watch` runs every hour" in words and "`Tell of [cheap](x) bikes.`" in words
    assert "send anything to `shop.example`" in words and "+def watch" in code
