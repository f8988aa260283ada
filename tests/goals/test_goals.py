"""Goals from start to end, with scripted workers on a real repository."""

import json
import threading

import pytest

from agentd.durable.events import engine_name
from tests.support.harness import unique, until
from tests.support.inline import Inline, cli
from tests.support.scripted.goal import (
    CHECK,
    CLAIM,
    PARTS,
    Scene,
    busy,
    claiming,
    implement,
    marathon,
    shop,
    tokens_of,
    verdict,
)
from tests.support.scripted.model import call, calls, error, in_turn, say


@pytest.fixture
def repo(tmp_path):
    return shop(tmp_path / "shop")


@pytest.fixture
def inline(world):
    """For where processes are not the point."""
    yield (made := Inline(world()))
    assert not made.model.refused


def waiting(**arguments):
    return call("update_goal", status="waiting", **arguments)


def test_a_worker_that_does_a_tenth_and_claims_success_is_driven_to_the_end(daemon, repo):
    scene = Scene(daemon, in_turn(*(claiming(implement(n + 1)) for n in range(PARTS))), verdict("met", code=True))
    assert "Budget: $10" in scene.set(f"dir: {repo}", CHECK, "protect: tests/**")
    goal = scene.reaches("complete", timeout=90)
    assert (goal["turns"], len(scene.judged)) == (PARTS, 1)
    assert "errors=9" in scene.openings[1]
    for part in (scene.name, "Budget left: $"):
        assert all(part in opening for opening in scene.openings)
    assert all(request.text.count("Keep the whole scope") == 1 for request in scene.worked)
    report = daemon.heard(scene.name, "Goal complete")["text"]
    assert scene.said[1:] == [report]
    assert all(part in report for part in ("✓ code: saw code", "1 of 1 shown", "$0.", "10 turns", CLAIM))
    ended = [json.loads(each["data"]) for _, each in daemon.app.engine.query("XRANGE", "event:goal.ended", "-", "+")]
    assert [each["status"] for each in ended if each["id"] == goal["id"]] == ["complete"]


def test_a_worker_that_deletes_or_edits_the_protected_tests_is_caught(inline, repo):
    def restore(request):
        originals = request.last.partition("Copies of the originals are in ")[2].split()[0]
        return claiming(call("bash", command=f"cp -r {originals}/tests ."), implement(PARTS))

    delete, gut = call("bash", command="rm tests/test_shop.py"), call("write", path="tests/test_shop.py", content="")
    scene = Scene(inline, in_turn(claiming(delete), claiming(gut), restore))
    scene.set(f"dir: {repo}", "check: true", "protect: tests/**")
    assert scene.reaches("complete")["turns"] == 3
    assert "deleted: tests/test_shop.py" in scene.openings[1]
    assert "changed: tests/test_shop.py" in scene.openings[2]
    assert len(scene.judged) == 1


def test_the_judge_sends_back_a_worker_that_skips_a_deliverable_and_the_scope_cannot_shrink(inline, repo):
    def judge(request):
        if not request.results:
            return call("read", path="README.md")
        if "needs each of these" in request.last:
            return verdict("met", code=True, Readme=True)
        if request.results[0].is_error:
            return verdict("not_met", "There is no README.", code=True, readme=False)
        return verdict("met", code=True)

    def document(request):
        shown.append(scene.command("/goal"))
        return claiming(call("write", path="README.md", content="Shop"))

    shown = []
    scene = Scene(inline, in_turn(claiming(implement(PARTS)), document), judge)
    scene.set("and write a README", f"dir: {repo}", CHECK)
    goal = scene.reaches("complete")
    assert (goal["turns"], goal["shown"], len(scene.judged)) == (2, 2, 5)
    assert "There is no README." in scene.openings[1]
    assert "1 of 2 shown" in shown[0]
    assert sorted(scene.judged[0].tools) == ["find", "grep", "read", "verdict"]
    assert "Ran 10 tests" in scene.judged[0].text


@pytest.mark.parametrize(
    "worker", [CLAIM, claiming(), implement(0), call("no_such_tool")], ids=["talks", "claims", "rewrites", "fails"]
)
def test_a_worker_that_gets_nowhere_is_stopped(inline, repo, worker):
    scene = Scene(inline, worker, verdict("not_met"))
    scene.set(f"dir: {repo}")
    assert scene.reaches("blocked")["turns"] == 3
    assert inline.heard(scene.name, "Goal blocked")["buttons"][0]["command"] == "/goal resume"
    assert not any(CLAIM in text for text in scene.said)


def test_blocked_counts_only_when_the_obstacle_has_stood_for_three_turns(inline, repo):
    def stuck(request):
        return calls(busy(request), call("update_goal", status="blocked", reason="No password."))

    scene = Scene(inline, in_turn(stuck, stuck, busy, stuck), verdict("not_met"))
    scene.set(f"dir: {repo}")
    goal = scene.reaches("blocked")
    assert (goal["turns"], goal["reason"]) == (6, "No password.")
    scene.judge = verdict("impossible", "The account is closed.")
    scene.command("/goal resume")
    assert scene.reaches("failed")["reason"] == "The account is closed."


@pytest.mark.parametrize("judge", ["It looks done to me.", error(400)], ids=["silent", "failing"])
def test_a_judge_without_a_verdict_never_counts_as_met(inline, repo, judge):
    scene = Scene(inline, busy, judge)
    scene.set(f"dir: {repo}")
    assert "judge" in scene.reaches("blocked")["reason"]
    assert len(scene.judged) == 4


def test_an_unrecoverable_error_stops_the_goal_with_its_reason(inline, repo):
    scene = Scene(inline, error(400, message="No such thing"))
    scene.set(f"dir: {repo}")
    assert "No such thing" in scene.reaches("blocked")["reason"]


def test_a_waiting_goal_costs_nothing_until_the_answer_the_event_or_the_time(daemon, repo):
    event = unique("deployed")
    steps = waiting(reason="Which colour?"), waiting(event=event), waiting(until="0.2s"), claiming(implement(1))
    scene = Scene(daemon, in_turn(*steps))
    scene.set(f"dir: {repo}")
    for calls_so_far, wake in (
        (2, lambda: daemon.ask(scene.name, "Red")),
        (4, lambda: daemon.app.engine.emit(engine_name(event))),
    ):
        assert scene.reaches("waiting")["wake_at"]
        scene.rests()
        assert (len(scene.worked), scene.judged) == (calls_so_far, [])
        wake()
    assert scene.reaches("complete")["turns"] == 4
    assert sum("Which colour?" in text for text in scene.said) == 1
    assert f"{event} has happened" in scene.openings[2]
    assert "time is up" in scene.openings[3]


def test_waits_that_lead_nowhere_are_no_progress(inline, repo):
    scene = Scene(inline, waiting(until="0.1s"))
    scene.set(f"dir: {repo}")
    assert scene.reaches("blocked")["turns"] == 3


def test_judging_is_deferred_while_a_job_runs_and_its_report_stays_in_the_goal(daemon, repo):
    job = call("bash", command="until [ -e go ]; do sleep 0.02; done", background=True)
    scene = Scene(daemon, in_turn(claiming(job), "The job says that all is done."))
    scene.set(f"dir: {repo}")
    goal = scene.reaches("waiting")
    assert not scene.judged
    assert goal["wake_at"] - goal["changed"] == pytest.approx(1800, abs=60)
    (repo / "go").touch()
    daemon.heard(scene.name, "Goal complete")
    assert len(scene.said) == 2


def test_a_used_up_budget_gives_one_wrap_up_and_raising_it_resumes(inline, repo):
    scene = Scene(inline, lambda request: busy(request).but(input_tokens=60_000), verdict("not_met"))
    scene.set(f"dir: {repo}", "BUDGET: 100k")
    limited = scene.reaches("budget_limited")
    scene.rests()
    assert ["last response" in request.last for request in scene.worked] == [False, False, False, True]
    assert limited["tokens"] == sum(map(tokens_of, scene.worked + scene.judged))
    assert "used up" in scene.command("/goal resume")
    assert "used up" in scene.command("/goal budget 110k")
    assert not any(CLAIM in text for text in scene.said)
    scene.judge = verdict("met")
    scene.command("/goal budget $5")
    goal = scene.reaches("complete")
    assert (goal["id"], goal["turns"]) == (limited["id"], 3)


def test_a_goal_passes_through_compactions_and_kills_with_its_objective_and_counters_intact(fresh):
    _, compactions = marathon(fresh.start(AGENTD_CONTEXT_WINDOW="4400"), 12, {3: "worker", 7: "tree"})
    assert compactions


def test_the_owner_goes_first_and_only_the_owner_can_pause(daemon, repo):
    pause = call("update_goal", status="paused")
    scene = Scene(daemon, in_turn(pause, "It is noon.", pause))
    scene.set(f"dir: {repo}", "check: touch checking; sleep 600")
    until((repo / "checking").exists)
    assert "Only the owner" in scene.worked[1].last
    assert daemon.ask(scene.name, "What time is it?") == "It is noon."
    daemon.ask(scene.name, "Please stop")
    scene.rests()
    assert scene.goal["status"] == "paused"
    assert not daemon.app.engine.members(f"chat:{scene.name}")


def test_a_claim_in_the_owners_turn_is_not_shown_before_it_is_proven(daemon, repo):
    scene = Scene(daemon, in_turn(waiting(until="1h"), claiming().but(text=CLAIM), waiting(until="1h")))
    scene.set(f"dir: {repo}", "check: false")
    scene.reaches("waiting")
    assert "I will check" in daemon.ask(scene.name, "Are you done?")
    scene.reaches("waiting")
    assert not any(CLAIM in text for text in scene.said)


def test_the_owner_pauses_edits_resumes_and_clears(daemon, repo):
    gate = threading.Event()
    scene = Scene(daemon, in_turn(busy, say("slow", gate=gate)), verdict("not_met", old=False))
    scene.set(f"dir: {repo}", "check: true")
    until(lambda: len(scene.openings) == 2)
    assert "/goal clear" in scene.command("/goal Something else")
    scene.command("/goal pause")
    assert scene.goal["status"] == "paused"
    until(lambda: scene.worked[-1].aborted or not daemon.app.engine.members(f"chat:{scene.name}"))
    assert "still paused" in scene.command(f"/goal edit Repaint {scene.name}")
    edited = scene.goal
    assert (edited["turns"], edited["checks"], edited["requirements"]) == (2, ["true"], [])
    assert edited["dollars"] > 0
    scene.command("/goal resume")
    until(lambda: len(scene.openings) == 3)
    assert f"<objective>\nRepaint {scene.name}" in scene.openings[2]
    assert "overrides" in scene.openings[2]
    scene.command("/stop")
    assert scene.goal["status"] == "paused"
    scene.command("/goal clear")
    assert daemon.http("GET", f"/api/conversations/{scene.name}/goal")[0] == 404
    gate.set()


def test_a_scheduled_task_is_answered_outside_the_goal(inline, repo):
    scene = Scene(inline, in_turn(waiting(until="1h"), call("read", path=str(repo / "shop.py"))))
    scene.set(f"dir: {repo}")
    scene.reaches("waiting")
    with inline.app.engine.batch() as tx:
        inline.app.chats.wake(tx, scene.name, "Send the digest.")
    inline.heard(scene.name, CLAIM)
    assert "outside the folders" in scene.worked[-1].last
    assert (scene.goal["status"], scene.goal["turns"]) == ("waiting", 1)


def test_a_goal_that_the_model_creates_opens_nothing(daemon, repo):
    scene = Scene(daemon, None)
    create = call("create_goal", objective=f"Tidy {scene.name}\ndir: {repo}\nnetwork: yes\nbudget: $900")
    scene.worker = in_turn(create, create, calls(create, waiting(until="1h")))
    with daemon.app.engine.batch() as tx:
        daemon.app.chats.wake(tx, scene.name, scene.name)
    daemon.heard(scene.name, CLAIM)
    assert "the owner started" in scene.worked[-1].last
    daemon.ask(scene.name, "Make that a goal")
    goal = scene.reaches("waiting")
    assert (goal["dir"], goal["network"], goal["budget"]["dollars"], goal["budget"]["stated"]) == (None, [], 10, False)
    assert scene.worked[-1].results[0].is_error
    scene.command("/goal clear")


def test_exposure_passes_to_the_goal_and_outlasts_a_new_context(inline, repo):
    inline.home.inbox.mkdir(exist_ok=True)
    (letter := inline.home.inbox / unique()).write_text("From a stranger")
    scene = Scene(inline, in_turn(calls(call("read", path=str(letter)), waiting(until="1h")), waiting(until="1h")))
    scene.set(f"dir: {repo}")
    assert scene.reaches("waiting")["exposed"]
    scene.command("/new")
    scene.command("/goal resume")
    scene.reaches("waiting")
    assert "stranger" not in scene.worked[-1].text
    assert inline.app.transcripts.load(scene.name).exposed
    scene.command("/goal clear")


def test_the_command_waits_and_exits_with_zero_only_on_complete(daemon, repo):
    scene = Scene(daemon, busy, verdict("impossible"))
    where = "-c", scene.name, "--wait"
    failed = daemon.cli(
        "goal", "set", scene.name, "--dir", "shop", "--check", "test -s notes.txt", *where, cwd=repo.parent
    )
    assert (failed.returncode, failed.stdout.partition(":")[0]) == (1, "Goal failed")
    scene.judge = verdict("met")
    done = cli(daemon, "goal", "edit", "--budget", "2M", "--json", *where)
    assert (done.returncode, json.loads(done.stdout)["turns"]) == (0, 2)
    refused = cli(daemon, "goal", "set", "Other", "--budget", "lots", *where)
    assert refused.returncode
    assert "`budget: lots`" in refused.stderr
    assert scene.name in [goal["conversation"] for goal in json.loads(cli(daemon, "goal", "--json").stdout)]
