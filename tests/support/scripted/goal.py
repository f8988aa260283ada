"""A small repository with a test suite, and a scripted worker and judge for a goal on it."""

import re
from contextlib import suppress
from http.client import HTTPException

from redis import RedisError

from tests.support.harness import unique, until
from tests.support.inline import Inline
from tests.support.scripted.model import call, calls

CHECK = "check: python3 -m unittest discover -q -s tests -t ."
PARTS = 10
CLAIM = "Everything is finished!"


def shop(folder):
    """Ten functions to write, each with its test."""
    (folder / "tests").mkdir(parents=True)
    (folder / "tests/__init__.py").touch()
    cases = (f"    def test_{n}(self):\n        self.assertEqual(shop.times_{n}(2), {2 * n})\n" for n in range(PARTS))
    header = "import unittest\nimport shop\n\nclass Shop(unittest.TestCase):\n"
    (folder / "tests/test_shop.py").write_text(header + "".join(cases))
    (folder / "shop.py").touch()
    return folder


def implement(parts):
    return call("write", path="shop.py", content="".join(f"times_{n} = lambda x: x * {n}\n" for n in range(parts)))


def busy(request):
    return call("write", path="notes.txt", content=unique())


def claiming(*steps):
    return calls(*steps, call("update_goal", status="complete"))


def verdict(status, reason="Looked.", **shown):
    listed = [{"text": text, "shown": value, "evidence": f"saw {text}"} for text, value in shown.items()]
    return call("verdict", status=status, reason=reason, requirements=listed)


class Scene:
    """`worker` gives the first response of each turn, and `CLAIM` is the second. Both are steps of a script."""

    def __init__(self, daemon, worker, judge=None):
        self.daemon = daemon
        self.settle = daemon.settle if isinstance(daemon, Inline) else lambda: None
        self.name = unique("goal")
        self.worked, self.judged = [], []
        self.worker, self.judge = worker, judge or verdict("met")
        daemon.model.when(lambda request: self.name in request.system + request.text and request.tools, self._answer)

    def _answer(self, request):
        is_judge = "verdict" in request.tools
        (self.judged if is_judge else self.worked).append(request)
        return self.judge if is_judge else CLAIM if request.results else self.worker

    def set(self, *lines):
        return self.command("\n".join([f"/goal Finish {self.name}", *lines]))

    def command(self, text):
        return self.daemon.command(self.name, text)

    @property
    def goal(self):
        if isinstance(self.daemon, Inline):
            return self.daemon.app.goals.show(self.name)
        return self.daemon.http("GET", f"/api/conversations/{self.name}/goal")[1]

    def reaches(self, status, **waiting):
        def look():
            self.settle()
            with suppress(RedisError, OSError, HTTPException):
                stored = self.daemon.app.goals.store.get(self.name)  # which costs the gateway nothing
                return stored and stored.status == status and (goal := self.goal).get("status") == status and goal

        return until(look, what=status, **waiting)

    def rests(self):
        """Wait until none of its runs has anything to do."""
        engine = self.daemon.app.engine

        def is_idle():
            self.settle()
            is_busy = any(run.status in ("queued", "running") for run in engine.members(f"chat:{self.name}"))
            return not is_busy and not engine.query("EXISTS", f"goal-changes:{self.name}")

        until(lambda: is_idle() and is_idle())

    @property
    def openings(self):
        """What each turn began with."""
        return [request.last for request in self.worked if not request.results]

    @property
    def said(self):
        return self.daemon.replies(self.name)


def marathon(daemon, turns, kills):
    """A goal that takes one step a turn, while `kills` names the process to kill at some of them."""

    def step(request):
        done = max(map(int, re.findall(r"(\d+) steps done", request.text)), default=0)
        if request.results and not request.results[0].is_error:
            return CLAIM
        return claiming(call("write", path="steps.txt", content="step\n" * (done + 1)))

    def is_summary(request):
        return not request.tools

    scene = Scene(daemon, None)
    daemon.model.when(
        lambda request: "update_goal" in request.tools, lambda request: scene.worked.append(request) or step
    )
    daemon.model.when(is_summary, "Some work was done.")
    scene.set(f'check: n=$(wc -l <steps.txt); echo "$n steps done"; [ "$n" -ge {turns} ]', "budget: $500")
    began, steps = scene.goal, daemon.workspace / "steps.txt"
    for turn, victim in kills.items():
        until(lambda turn=turn: steps.exists() and steps.read_text().count("\n") >= turn, timeout=300)
        daemon.crash(victim)
    goal = scene.reaches("complete", timeout=300)

    assert (goal["id"], goal["objective"], goal["turns"]) == (began["id"], began["objective"], turns)
    assert all(began["objective"] in request.text and "Budget left" in request.text for request in scene.worked)
    assert all(request.text.count("Keep the whole scope") == 1 for request in scene.worked)
    # The provider may have answered a call at the moment of a kill.
    answered = sorted(tokens_of(request) for request in daemon.model.requests if request.usage)
    assert sum(answered[: len(answered) - len(kills)]) <= goal["tokens"] <= sum(answered)
    daemon.heard(scene.name, "Goal complete")
    assert len(scene.said) == 2
    return goal, sum(map(is_summary, daemon.model.requests))


def tokens_of(request):
    return sum(count for name, count in request.usage.items() if name.endswith("_tokens"))
