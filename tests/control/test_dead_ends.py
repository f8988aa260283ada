"""Places where the owner, with only a chat, would otherwise be stuck or misled."""

import subprocess
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from agentd.errors import UserError
from agentd.loop.intake import Incoming, receive
from agentd.loop.scope import Scope
from agentd.permissions.prompts import secrets_section
from agentd.safety.addresses import Address
from tests.control.test_control import buttons, look
from tests.reminders.test_tasks import run_now, saved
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
    with pytest.raises(UserError, match=r"only to shop.example. The port differs.*`/bind SHOP shop.example:8443`"):
        w.app.secrets.fill("{secret:SHOP}", address)
    w.send("/bind SHOP shop.example:8443")
    assert w.app.secrets.fill("{secret:SHOP}", address) == "tea-for-two"


def test_the_question_about_a_watcher_says_what_it_does_before_any_code(world):
    home = Home(world())
    home.write(source_of("watch", '"""Tell of [cheap](x) bikes."""', 'every="1h", hosts=["shop.example"]'))
    words, code, _ = home.questions[0].text.split("```")
    assert "`watch` runs every hour" in words and "`Tell of [cheap](x) bikes.`" in words
    assert "send anything to `shop.example`" in words and "+def watch" in code


def test_the_command_that_a_private_address_names_works_with_no_restart(world):
    w, address = world(), Address.parse("http://10.0.0.9:81/feed")
    with pytest.raises(UserError, match=r"`agentd set allow_private 10\.0\.0\.9:81`"):
        w.app.policy.network.check(address)
    assert "cannot be changed from a chat" in w.send("/set allow_private 10.0.0.9:81")
    w.app.configuration.set("allow_private", "10.0.0.9:81", in_chat=False)
    assert w.app.policy.network.is_listed(address)
    w.app.configuration.set("allow_private", "default", in_chat=False)
    assert not w.app.policy.network.is_listed(address)


def test_a_note_has_the_new_time_zone_at_once(world, monkeypatch):
    monkeypatch.delenv("AGENTD_TIMEZONE", raising=False)
    w, zone = world(), ZoneInfo("Pacific/Chatham")
    w.send(f"/set timezone {zone}")
    w.model.script("Keep this", call("remember", note="The bike is red."), "Noted.")
    before = datetime.now(zone)
    w.ask("Keep this")
    notes = "".join(log.read_text() for log in (w.home.workspace / "memory").glob("*.md"))
    assert any(f"{moment:%H:%M}" in notes for moment in (before, datetime.now(zone)))


@pytest.mark.parametrize(
    ("query", "page"), [("read email", "mail"), ("Calendar", "calendars"), ("make backups", "operating")]
)
def test_a_search_of_the_skills_finds_a_page_of_the_manual(world, query, page):
    w = world()
    w.model.script("Look", call("skill", query=query), lambda request: request.results[-1].text)
    assert f"manual/{page}:" in (found := w.ask("Look")) and "manual/api" not in found


def test_the_settings_name_the_cheap_model_and_budget_names_a_chat_command(world):
    w = world()
    assert w.app.models.small in look(w, "settings", "model").text
    assert w.app.models.small != w.app.settings.model
    for amount in ("$7", "40M"):
        w.send(w.send(f"/budget {amount}").split("`")[1])
    assert (w.app.settings.budget.daily_dollars, w.app.settings.budget.daily_tokens) == (7, 40_000_000)


def test_a_goal_works_in_the_repository_that_it_names_once_that_is_open(world, tmp_path):
    subprocess.run(["git", "init", "-q", shop := tmp_path / "shop"], check=True)
    w, goal = world(), f"/goal Make the tests pass in {shop}."
    assert f"`dir: {shop}`" in w.send(goal) and not w.app.policy.folders()
    assert str(w.home.workspace) in w.send(buttons(w)["Stay in the workspace"], "other")
    w.send(f"{goal} {'Really. ' * 300}", "long")  # Slack would refuse the whole answer
    assert not w.app.feed.messages("long")[-1]["buttons"]
    w.send(f"/allow {shop}")
    assert "Goal set" in (notice := w.send(goal)) and str(w.home.workspace) not in notice


def test_undo_says_that_a_server_is_still_running(world):
    w = world()
    w.model.script("Write", call("write", path="a", content="a"), "Written.")
    w.ask("Write")
    assert "/stop" not in w.send("/undo")
    start = [call("write", path="b", content="b"), call("bash", command="true", background=True)]
    w.model.script("Serve", *start, lambda request: w.send("/undo"))  # the job has not had its turn yet
    w.ask("Serve")
    assert any("still running. /stop ends it" in text for text in w.said())


def test_the_model_is_told_how_to_use_each_kind_of_secret_and_of_no_other(world):
    w, scope = world(), Scope(chat="main", conversation="main")
    w.send("/secret KEY@api.example open-sesame")
    assert "{secret:NAME}" in (text := secrets_section(w.app.secrets, scope)) and "as variables" not in text
    w.app.secrets.grant("KEY", "command:gh")
    assert "as variables" in secrets_section(w.app.secrets, scope)


def test_headers_that_lack_their_host_say_so_and_the_notice_closes_once_it_is_listed(world, site):
    home, url = Home(world(allow_private=[site.host])), site.page("/plants", "dry")
    body, address = "return ctx.fetch(URL, headers={'X-Key': 'k'}).text", f"URL = 'http:' + {url[5:]!r}"
    for _ in range(2):  # and it is sent again if the host is lost again
        home.define(body, "reads=[URL]", address, name="plants")
        assert f"needs `hosts=['{site.host}']`" in home.run("plants").error and len(home.questions) == 1
        home.define("pass", "hosts=['other.example']", name="plants")
        assert home.run("plants").status == "completed" and len(home.questions) == 1
        home.define(body, f"hosts=[{site.host!r}]", address, name="plants")
        assert home.result("plants") == "dry" and not home.questions


def test_the_model_hears_of_undo_when_the_owner_asks_in_a_longer_sentence(world):
    w = world()
    w.model.script("Write", call("write", path="a", content="a"), "Written.")
    for text, is_told in [("Can I undo a tattoo?", False), ("Write", False), ("Hm, undo that, I will do it", True)]:
        if text != "Write":
            w.model.script(text, "Well.")
        w.ask(text)
        assert any("/undo list" in entry.text for entry in w.app.transcripts.load("main").entries) == is_told


def test_a_command_in_a_closed_folder_is_told_that_it_is_closed(world, taxes):
    w = world()
    for name, folder, is_closed in [("first", taxes, True), ("second", w.home.workspace / "missing", False)]:
        w.model.script(name, call("bash", command=f"cd '{folder}' && ls"), lambda request: request.results[-1].text)
        w.ask(name, name)
        assert ("is not open to you" in w.said(name)[0]) == is_closed


def test_the_runs_tell_a_reminder_from_a_task_and_show_what_each_said(world):
    w = world()
    w.model.script("Read the news", "A flea market.")
    for what in ({"say": "Bread!"}, {"task": "Read the news"}):
        saved(w, every="1h", **what)
        run_now(w)
    found = look(w, "runs").text
    assert "sent, for the reminder: Bread!" in found and "sent, for the task: Read the news" in found
    assert "completed: A flea market." in found and "halted" not in found


def test_new_says_that_it_ends_a_server(world):
    w, replies = world(), []
    assert "background" not in w.send("/new")
    start = call("bash", command="true", background=True)
    w.model.script("Serve", start, lambda request: replies.append(w.send("/new")) or "Serving.")
    w.send("Serve")
    w.rig.settle()
    assert "also ended what was running in the background" in replies[0]


@pytest.mark.parametrize("step", [call("schedules"), call("schedule", id="pills")])
def test_a_model_that_looks_for_a_way_to_pause_a_schedule_learns_how(world, step):
    w = world()
    w.model.script(
        "Pause", call("schedule", cron="0 7 * * *", say="Take the pills"), step, lambda request: request.last
    )
    told = w.ask("Pause")
    assert "`at` together with its `cron`" in told and "`schedules` with `pause`" in told


def test_a_secret_is_unbound_and_removed_from_a_chat(world):
    w = world()
    secrets = w.app.secrets
    secrets.set("MAIL_HOME", "mail-password")
    w.send("/secret PLANT@a.example plant-password")
    w.send("/bind PLANT b.example")
    assert "no longer goes" in w.send("/unbind PLANT a.example")
    assert all("`PLANT` (goes to `b.example`)" in text for text in (w.send("/secret list"), look(w, "grants").text))
    for guess in ("show PLANT", "remove", "remove PLNAT", "remove MAIL_HOME"):
        w.send(f"/secret {guess}")
        assert set(secrets.stored()) == {"MAIL_HOME", "PLANT"}
    assert "Removed" in w.send("/secret delete PLANT")
    assert set(secrets.stored()) == {"MAIL_HOME"} and not secrets.hosts("PLANT")


def test_a_reply_that_offers_to_pause_or_resume_a_function_carries_the_button(world):
    home = Home(w := world())
    home.define("pass", name="plants")
    assert "/functions pause NAME" in look(w, "functions").text
    for action, status in (("pause", "paused"), ("resume", "live")):
        w.model.script(f"Please {action}", f"Tap `/functions {action} plants`. Or /functions {action} unknown.")
        w.ask(f"Please {action}")
        w.send(buttons(w)[action.title()])
        assert home.functions.show("plants")["status"] == status


def test_a_function_that_is_looked_up_by_name_shows_what_each_run_came_to(world):
    home = Home(w := world())
    home.define("pass", name="plants_indoors")
    for body in ("return 0", "ctx.step('moisture', lambda: 'dry')"):
        home.define(body, name="plants")
        home.run("plants")
    found = look(w, "functions", "plants").text
    assert "completed: 0" in found and "moisture: 'dry'" in found


@pytest.mark.parametrize(("bound", "is_covered"), [("shop.example", False), ("shop.example:8443", True)])
def test_the_question_about_a_function_says_if_its_secret_is_not_bound_to_that_port(world, bound, is_covered):
    home = Home(w := world())
    w.app.secrets.set("SHOP", "hunter2hunter2")
    assert ("ports 80 and 443" in w.send(f"/bind SHOP {bound}")) != is_covered
    body = "ctx.fetch('https://shop.example:8443', headers={'Key': '{secret:SHOP}'})"
    home.write(source_of("watch", body, "hosts=['shop.example:8443']"))
    assert ("/bind SHOP shop.example:8443" in home.questions[0].text) != is_covered


def test_the_question_about_a_function_says_if_the_secret_in_its_address_is_not_bound(world):
    home = Home(w := world())
    w.app.secrets.set("SHOP", "hunter2hunter2")
    url = "https://shop.example/orders?key={secret:SHOP}"
    home.write(source_of("watch", f"ctx.fetch({url!r})", f"reads=[{url!r}]"))
    assert "/bind SHOP shop.example" in home.questions[0].text


def test_a_city_that_is_given_as_the_time_zone_is_answered_with_its_zone(world):
    assert "America/New_York" in world().send("/set timezone new york")


def test_forgetting_says_how_it_searches_when_it_finds_nothing(world):
    w = world()
    w.send("/forget my sister's allergy")
    w.rig.settle()
    assert "exactly these words" in "".join(w.said())


def test_a_budget_in_a_goals_words_gets_a_button_that_only_lowers_the_limit(world):
    w = world()
    for chat, amount in enumerate(("$800", "$2,500", "$2k")):
        assert "Tap" not in w.send(f"/goal Find a laptop with a budget of {amount}.", f"shop{chat}")
    assert "Tap" not in w.send("/goal Buy milk with a budget of $5.\nbudget: $1", "stated")
    assert "does not limit" in w.send("/goal Tidy the notes. Budget $2.50.")
    assert "now $2.50" in w.send(buttons(w)["Spend $2.50 at most"])


def test_a_wrong_value_is_explained_in_plain_words(world):
    assert world().send("/set max_steps lots") == "Wrong value for max_steps: it should be a valid integer."


def test_a_reply_that_names_a_goals_budget_carries_the_button(world):
    w = world()
    w.send("/goal Tidy the notes")
    w.send("/goal pause")
    w.model.script("Three dollars only", "Send /goal budget $3.")
    assert w.ask("Three dollars only") == "Set the goal's budget to $3?"
    assert "now $3" in w.send(buttons(w)["Set it"])


def test_undo_names_an_earlier_turn_of_the_same_work(world):
    w = world()
    for name in ("first", "second"):
        w.model.script("Write the next part", call("write", path=name, content="text"), "Written.")
        w.ask("Write the next part")
    further = w.send("/undo").partition("To undo it too: `")[2].partition("`")[0]
    assert (w.home.workspace / "first").exists() and not (w.home.workspace / "second").exists()
    assert "earlier turn" not in w.send(further) and not (w.home.workspace / "first").exists()
