"""What the worker and the judge are given, and what the owner's interruptions do."""

import subprocess

import pytest

from agentd.loop import epochs
from tests.support.inline import Inline
from tests.support.scripted.goal import Scene, claiming, implement, shop
from tests.support.scripted.model import call, calls, in_turn
from tests.support.world import is_summary

WAIT = call("update_goal", status="waiting", until="1h")


def test_the_judge_sees_a_bounded_diff_and_log_and_runs_no_program_of_the_repository(world, tmp_path):
    repo = shop(tmp_path / "shop")

    def git(*arguments):
        subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b.example", *arguments], cwd=repo, check=True)

    (repo / "zoo.txt").touch()
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Before the goal"]):
        git(*command)
    scene = Scene(Inline(world()), in_turn(WAIT, claiming(implement(2))))
    scene.set(f"dir: {repo}")
    scene.reaches("waiting")
    (repo / "zoo.txt").write_text("many lines\n" * 100_000)
    git("commit", "-qam", "During the goal")
    (repo / ".gitattributes").write_text("* filter=own diff=own")
    for key in ("core.fsmonitor", "filter.own.clean", "diff.own.textconv", "diff.external"):
        git("config", key, f"touch {repo}/ran; cat")
    scene.command("/goal resume")
    scene.reaches("complete")
    brief = scene.judged[0].text
    assert "During the goal" in brief and "+times_1" in brief and "Before the goal" not in brief
    assert len(brief) < 30_000 and not (repo / "ran").exists()
    assert (scene.worked[0].system + scene.worked[0].text).count("Keep the whole scope") == 1
    assert not any("Removed:" in request.text for request in scene.worked)


@pytest.mark.parametrize(
    ("answer", "status"), [("I will stop.", "paused"), (call("update_goal", status="active"), "waiting")]
)
def test_after_the_owners_message_going_on_is_a_choice(world, answer, status):
    scene = Scene(inline := Inline(world()), in_turn(WAIT, answer, WAIT))
    scene.set("check: false")
    scene.reaches("waiting")
    inline.ask(scene.name, "Hello")
    scene.rests()
    assert scene.goal["status"] == status
    assert any("/goal resume" in text for text in scene.said) == (status == "paused")
    assert status != "paused" or scene.said[-2] == answer
    assert scene.worked[-1].text.count("Keep the whole scope") == 1


def test_an_edited_goal_and_a_new_context_get_the_instructions_again(world):
    scene = Scene(Inline(world()), WAIT)
    scene.set("check: false")
    for commands in ([f"/goal edit Polish {scene.name}"], ["/new", "/goal resume"]):
        scene.rests()
        for command in commands:
            scene.command(command)
            scene.rests()
        assert f"<objective>\nPolish {scene.name}" in scene.openings[-1]


def test_a_new_budget_keeps_the_limit_that_it_does_not_mention(world):
    scene = Scene(Inline(world()), WAIT)
    scene.set("budget: $5, 8h")
    scene.reaches("waiting")
    assert "$15 or 8 h" in scene.command("/goal budget $15")
    scene.rests()
    assert "$15 or 2 h" in scene.command("/goal budget 2h")


def test_the_summariser_sees_what_the_goal_found_even_after_a_pause(world):
    w = world()
    page = w.file("page.txt", "The bridge is closed until May. " * 20)
    scene = Scene(Inline(w), in_turn(calls(page, WAIT), WAIT))
    scene.set("check: false")
    scene.reaches("waiting")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(epochs, "CACHE_SECONDS", -1)
        w.ask("Any news?", scene.name)
    w.ask("/compact", scene.name)
    assert "The bridge is closed" in next(filter(is_summary, w.model.requests)).text


@pytest.mark.parametrize("how", ["/goal pause", "/stop", "console", "words"])
def test_every_pause_comes_with_one_resume_button(world, how):
    scene = Scene(inline := Inline(world()), in_turn(WAIT, call("update_goal", status="paused")))
    scene.set("check: false")
    scene.reaches("waiting")
    if how == "console":
        inline.app.goals.do(scene.name, "pause")
    elif how == "words":
        inline.ask(scene.name, "Please stop")
    else:
        scene.command(how)
    scene.reaches("paused")
    assert buttons(scene) == ["/goal resume"]


@pytest.mark.parametrize(
    ("answer", "offers"), [(call("update_goal", status="active"), 1), ("Send /goal resume.", 1), ("It is noon.", 0)]
)
def test_asked_to_carry_on_the_agent_offers_the_button_and_resumes_nothing(world, answer, offers):
    scene = Scene(inline := Inline(world()), in_turn(WAIT, answer))
    scene.set("check: false")
    scene.reaches("waiting")
    scene.command("/goal pause")
    before = buttons(scene)
    inline.ask(scene.name, "OK, carry on")
    scene.rests()
    assert "offer /goal resume" in scene.worked[-1].system + scene.worked[-1].text
    assert buttons(scene) == before + ["/goal resume"] * offers and scene.goal["status"] == "paused"


def buttons(scene):
    return [button["command"] for each in scene.daemon.app.feed.messages(scene.name) for button in each["buttons"]]


def test_the_judge_sees_what_the_owner_adds_until_the_objective_is_edited(world):
    scene = Scene(inline := Inline(world()), in_turn(WAIT, claiming(implement(1)), claiming(implement(2))))
    scene.set()
    scene.reaches("waiting")
    inline.ask(scene.name, "Add a docstring too")
    scene.reaches("complete")
    assert "Add a docstring too" in scene.judged[-1].text
    scene.command(f"/goal edit Polish {scene.name}")
    scene.reaches("complete")
    assert "Polish" in scene.judged[-1].text and "docstring" not in scene.judged[-1].text


def test_a_goal_works_in_the_open_repository_that_it_names(world, tmp_path):
    w, repo, spaced, closed = world(), tmp_path / "code/shop", tmp_path / "my shop", tmp_path / "closed"
    for each in (repo, spaced, closed):
        subprocess.run(["git", "init", "-q", shop(each)], check=True)
    for each in (repo.parent, spaced):
        w.send(f"/allow {each}")
    for words, folder in [
        (repo, repo),
        (f"{repo}/shop.py", repo),
        (f"{repo}/tests, then commit in {repo}/ and {repo}.", repo),
        (spaced, spaced),
        (f"{repo} and {spaced}", None),
        (f"{closed}/shop.py", None),
    ]:
        assert w.app.goals.terms.parse_new(f"Fix rounding in {words}").get("dir") == folder, words
