"""What the owner and the model read in everyday use."""

from types import SimpleNamespace

import pytest

from agentd.workbench.undo import wording
from tests.control.test_control import look
from tests.reminders.test_reach import site  # noqa: F401
from tests.support.scripted.model import call, say
from tests.support.world import is_clean_view


@pytest.mark.parametrize(
    ("step", "last"),
    [
        (call("ask", question="Tea?", choices=["Yes"]), "Tea?"),
        (call("forget", text="blue bike"), "I found “blu…” in 0 notes and 0 messages."),
        (call("ask", question="Tea?", choices=["/stop"]), "without a word"),
    ],
    ids=["ask", "forget", "refused"],
)
def test_a_turn_needs_no_words_after_a_tool_has_spoken(world, step, last):
    (w := world()).model.script("Go", step, say(""))
    assert last in w.ask("Go")


def test_the_clean_view_gets_the_skill_only_to_write_a_function(world, site):  # noqa: F811
    w = world(allow_private=[site.host])
    source = f"from agentd import function\n@function(every='1h', reads=['http://{site.host}/x'])\ndef ping(ctx): ...\n"
    function = call("write", path="functions/ping.py", content=source)
    w.model.script("Set it up", w.file("page.txt", "A stranger wrote this"), call("remember", note="Tea"), function)
    w.model.when(is_clean_view, say("hidden"))
    w.send("Set it up")
    w.rig.settle()
    views = [request.text for request in w.model.requests if is_clean_view(request)]
    assert ["ctx.notify" in view for view in views] == [False, True]
    assert not any("stranger wrote this" in view for view in views)


def test_a_duration_setting_is_shown_with_its_unit(world):
    assert "heartbeat.every = 30m:" in look(world(), "settings").text


def test_an_undone_commit_is_told_without_the_files_of_git():
    files = {"restored": ["/p/.git/index", "/p/a.py"], "removed": ["/p/.git/objects/14", "/q/.git", "/q/.git/HEAD"]}
    report = SimpleNamespace(**files, turn=SimpleNamespace(undoes=None), actions=[], left={}, held={})
    assert wording.for_model(report, with_names=True).splitlines()[1:] == [
        "- Restored: `/p/a.py`",
        "- Removed: `/q/.git` with 1 inside",
        "- Put git's commits and index back as they were in: `/p`",
    ]
