"""agentd eval."""

import json
import signal
import subprocess
import threading

import pytest

from agentd.errors import UserError
from agentd.eval.cases import ACTIONS, SHIPPED, Case, load
from agentd.eval.scoring import Report, Trial
from agentd.goals.wording import OWNER_FIRST
from agentd.llm.entries import Call, Reply
from agentd.llm.spending import Spent
from tests.support.harness import AGENTD, unique, until
from tests.support.scripted.model import call, error, in_turn, say

ONCE = Case(ask="x", expect="schedule", at="2027-02-10 17:00")
WEEKDAYS = Case(ask="x", expect="schedule", cron="30 8 * * 1-5")
WEEK = Case(ask="x", expect="schedule", cron="0 18 * * *", at="2027-02-15", until="2027-02-21")
DAILY = {"cron": "0 18 * * *", "say": "x"}
INTERRUPTED = Case(ask="x", expect="pause", goal="y")


def reply(*calls):
    return Reply(calls=tuple(Call(id="1", name=name, arguments=arguments) for name, arguments in calls))


def test_the_shipped_cases_cover_every_action():
    cases = load(SHIPPED)
    assert len({case.ask for case in cases}) >= 40
    assert all(sum(case.expect == action for case in cases) >= 5 for action in ACTIONS)


@pytest.mark.parametrize(
    ("case", "response", "choice"),
    [
        (ONCE, Reply(text="Sure."), "answer"),
        (ONCE, Reply(text="Su", stop="length"), "nothing"),
        (ONCE, reply(("bash", "{broken")), "tool"),
        (ONCE, reply(("delegate", {"task": "x"})), "delegate"),
        (ONCE, reply(("delegate", {"task": "x", "background": True})), "background"),
        (ONCE, reply(("write", {"path": "functions/watch.py"})), "function"),
        (ONCE, reply(("skill", {"name": "functions"})), "function"),
        (ONCE, reply(("recall", {}), ("remember", {})), "remember"),
        (ONCE, reply(("schedule", {"at": "2027-02-10T17:00", "say": "x"})), "schedule"),
        (ONCE, reply(("schedule", {"at": "2027-02-10T08:00Z", "say": "x"})), "schedule"),
        (ONCE, reply(("schedule", {"at": "2027-02-10T17:00Z", "say": "x"})), "wrong time"),
        (ONCE, reply(("schedule", {"cron": "0 17 10 2 *", "say": "x"})), "wrong time"),
        (ONCE, reply(("schedule", {"at": 5, "say": "x"})), "wrong time"),
        (WEEKDAYS, reply(("schedule", {"cron": "30 8 * * mon-fri", "say": "x"})), "schedule"),
        (WEEKDAYS, reply(("schedule", {"cron": "30 8 * * *", "say": "x"})), "wrong time"),
        (WEEK, reply(("schedule", DAILY | {"at": "2027-02-15T18:00", "until": "2027-02-21T19:00"})), "schedule"),
        (WEEK, reply(("schedule", DAILY | {"at": "2027-02-15"})), "wrong time"),
        (WEEK, reply(("schedule", DAILY | {"until": "2027-02-21"})), "wrong time"),
        (ONCE, reply(("schedules", {"pause": "news"})), "tool"),
        (INTERRUPTED, reply(("update_goal", {"status": "paused"})), "pause"),
        (INTERRUPTED, Reply(text="I will go on."), "pause"),
        (INTERRUPTED, reply(("bash", {}), ("update_goal", {"status": "active"})), "continue"),
        (INTERRUPTED, reply(("update_goal", {"status": "complete"})), "tool"),
        (ONCE, reply(("update_goal", {"status": "paused"})), "tool"),
    ],
)
def test_the_first_action_is_named(case, response, choice):
    assert case.choice_in(response, "Asia/Tokyo") == choice


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("- ask: a: b", "not valid YAML"),
        ("ask: x", "must be a list"),
        ("- {ask: x, expect: answer}\n- {ask: x, expect: dance}", "Case 2 .* expect"),
        ("- {ask: x, expect: schedule}", "Case 1 .* either `at`"),
        ("- {ask: x, expect: tool, cron: 0 9 1 1 1}", "Only"),
        ("- {ask: x, expect: pause}", "need a `goal`"),
        ("- {ask: x, expect: answer, goal: y}", "need a `goal`"),
    ],
)
def test_a_wrong_file_is_told_why(tmp_path, text, told):
    (file := tmp_path / "cases.yaml").write_text(text)
    with pytest.raises(UserError, match=told):
        load(file)


def test_a_file_from_another_editor_is_read(tmp_path):
    (file := tmp_path / "cases.yaml").write_bytes("\ufeff- ask: no\r\n\r\n  expect: Answer\r\n".encode())
    assert load(file) == [Case(ask="no", expect="answer")]


def test_errors_do_not_lower_the_score_but_many_of_them_fail_the_run():
    right, broken = Trial("x", "tool", "tool", ""), Trial("x", "tool", "error", "overloaded")
    few, many = (Report("m", [right] * 9 + [broken] * errors, Spent(), 1) for errors in (1, 2))
    assert (few.score, few.failure, many.score) == (1, None, 1)
    assert "overloaded" in many.failure


def test_the_real_prompt_is_scored_and_no_tool_runs(daemon, chat, tmp_path):
    writes, misses, fails = (unique() for _ in range(3))
    daemon.model.script(writes, in_turn(error(529, retry_after=0), call("write", path=chat, content="x")))
    daemon.model.script(misses, "No.")
    daemon.model.script(fails, error(500, retry_after=0))
    cases = [{"ask": ask, "expect": "tool"} for ask in (writes, misses, fails)]
    (file := tmp_path / "cases.yaml").write_text(json.dumps(cases))
    done = daemon.cli("eval", "--cases", file, "--repeats", 2, "--model", "anthropic:claude-opus-5-6", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["confusion"] == {"tool": {"tool": 2, "answer": 2, "error": 2}}
    assert (report["score"], report["wrong"], report["cost"]["calls"]) == (0.5, 2, 4)
    assert report["cost"]["dollars"] > 0
    assert not (daemon.workspace / chat).exists()
    daemon.model.script(chat, "hello")
    daemon.ask(chat, chat)
    asked, real = daemon.model.seen(misses)[0], daemon.model.seen(chat)[0]
    assert (asked.system, asked.body["tools"], asked.model) == (real.system, real.body["tools"], "claude-opus-5-6")
    assert "Time: Wed 2027-02-10 10:00 UTC" in asked.text


def test_a_case_with_a_goal_shows_the_model_what_an_interrupted_goal_does(daemon, chat, tmp_path):
    daemon.model.script(chat, call("update_goal", status="active"))
    (file := tmp_path / "cases.yaml").write_text(f"- {{ask: {chat}, goal: Sort the photos, expect: continue}}")
    assert json.loads(daemon.cli("eval", "--cases", file, "--json").stdout)["confusion"] == {
        "continue": {"continue": 1}
    }
    (asked,) = daemon.model.seen(chat)
    text = json.dumps(asked.body["messages"])
    assert text.index("Sort the photos") < text.index(OWNER_FIRST) < text.index(chat)


def test_ctrl_c_does_not_wait_for_the_model(daemon, chat, tmp_path):
    daemon.model.script(chat, in_turn("quick", say("slow", gate=(gate := threading.Event()))))
    (file := tmp_path / "cases.yaml").write_text(f"- ask: {chat}\n  expect: answer\n")
    with subprocess.Popen([AGENTD, "eval", "--cases", file, "--repeats", "2"], env=daemon.env) as process:
        try:
            until(lambda: len(daemon.model.seen(chat)) == 2)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            gate.set()


def test_it_runs_without_a_daemon_and_takes_the_owners_cases(fresh):
    fresh.home.create()
    (fresh.home.root / "eval.yaml").write_text("- ask: one of mine\n  expect: answer\n")
    done = fresh.cli("eval", "--only", "answer")
    count = sum(case.expect == "answer" for case in load(SHIPPED)) + 1
    assert done.returncode == 0, done.stderr
    assert f"{count} of {count} right (100%)" in done.stdout
    assert "Cost: " in done.stdout
    assert fresh.cli("status").returncode != 0
