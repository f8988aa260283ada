"""Secrets leave content, and identifiers stay as they are."""

import json

import pytest

from agentd.durable import Engine
from agentd.safety.access import Permission
from agentd.service.backup.store import snapshot
from tests.support.inline import Inline
from tests.support.scripted.model import call, say
from tests.support.world import is_clean_view

SECRET = "hunter2-hunter2"


@pytest.mark.parametrize("value", ["chat-123456789", "assistant", "conversation", "completed", "message"])
def test_a_chat_works_when_a_secret_equals_an_identifier(world, value):
    w, chat = world(), "chat-123456789"
    w.app.secrets.set("ODD", value)
    assert "[secret ODD]" in Inline(w).use(w.file("note.txt", f"It is {value}."), chat).text
    w.model.script("Again", say(f"Yes, {value}."))
    assert w.ask("Again", chat) == "Yes, [secret ODD]."
    assert not w.app.engine.runs(status="failed")


def test_a_route_is_kept_and_the_text_beside_it_is_not(world):
    w = world()
    w.app.secrets.set("CHAT", "123456789")
    with w.app.engine.batch() as tx:
        w.app.chats.say(tx, "main", "Your id is 123456789.", "telegram:123456789")
    sent = w.app.engine.runs(kind="delivery")[0].input
    assert (sent["route"], sent["text"]) == ("telegram:123456789", "Your id is [secret CHAT].")


def test_no_field_name_hides_a_secret_in_the_data_of_others(redis):
    engine = Engine(redis, lambda text: text.replace("sesame", "[secret]"))
    data = {"id": "sesame", "route": ["sesame"], "sesame": {"path": "sesame"}}
    for field in ("arguments", "data", "value", "final"):
        assert "sesame" not in engine.encode({field: data})
    assert "sesame" not in engine.encode_data([data])


def test_an_approval_covers_the_diff_as_it_was_before_redaction(redis):
    engine = Engine(redis, lambda text: text.replace(SECRET, "[secret]"))
    need = Permission(kind="standing", subject="USER.md", detail=f"+{SECRET}")
    stored = Permission(**json.loads(engine.encode(need)))
    assert stored.detail == "+[secret]"
    assert stored == need
    assert stored != Permission(kind="standing", subject="USER.md", detail="+[secret]")


def test_an_approved_edit_next_to_a_secret_is_saved(world):
    w = world()
    w.app.secrets.set("WIFI", SECRET)
    w.file("USER.md", f"Wifi: {SECRET}\nTea\n")
    with w.app.engine.batch() as tx:
        w.app.chats.mention(tx, "main", "Text from a page.", outside=True)
    w.model.when(is_clean_view, say("I need the hidden text."))
    w.model.script("Change it", call("edit", path="USER.md", old="Tea", new="Coffee"), say("Done."))
    w.send("Change it")
    w.rig.settle()
    [question] = w.app.policy.approvals.pending()
    w.send(f"/approve {question.id}")
    w.rig.settle()
    assert (w.home.workspace / "USER.md").read_text() == f"Wifi: {SECRET}\nCoffee\n"
    assert SECRET not in "".join(snapshot(w.app.engine.redis)[1])
