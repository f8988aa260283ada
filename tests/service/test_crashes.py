"""Any process may be killed at any moment."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import is_gone, until
from tests.support.scripted.model import call, say

COMMANDS = 5


class Turn:
    """A turn of five commands that stands still at one point until it is let go."""

    def __init__(self, daemon, moment, number):
        self.daemon, self.moment, self.number = daemon, moment, number
        self.name = f"{moment}-{number}-turn"
        self.gate = threading.Event()
        self.effects = daemon.workspace / f"{self.name}.log"
        steps = [call("bash", command=self._command(index)) for index in range(COMMANDS)] + [say("all done")]
        # The model is asked before each command, and after the last.
        if moment == "thinking":
            steps[number] = steps[number].but(gate=self.gate)
        daemon.model.script(self.name, *steps)

    def _command(self, index):
        is_held = self.moment == "acting" and index == self.number
        return f"echo {index} >> {self.effects.name}" + "; until [ -e go ]; do sleep 0.2; done" * is_held

    def done_so_far(self):
        return self.effects.read_text().split() if self.effects.exists() else []

    def has_arrived(self):
        if self.moment == "thinking":
            return len(self.daemon.model.seen(self.name)) > self.number
        return len(self.done_so_far()) > self.number


@pytest.mark.parametrize("victim", ["worker", "redis", "tree"])
def test_a_kill_before_inside_or_after_any_step_repeats_no_effect(fresh, victim):
    fresh.start()
    turns = [Turn(fresh, "thinking", number) for number in range(COMMANDS + 1)]
    turns += [Turn(fresh, "acting", number) for number in range(COMMANDS)]
    for turn in turns:
        fresh.send(turn.name, turn.name)
    until(lambda: all(turn.has_arrived() for turn in turns))

    fresh.crash(victim)
    (fresh.workspace / "go").touch()
    for turn in turns:
        turn.gate.set()

    for turn in turns:
        fresh.heard(turn.name, "all done")
        assert fresh.replies(turn.name) == ["all done"]
        assert turn.done_so_far() == list("01234")
        unknown = fresh.model.seen(turn.name)[-1].text.count("outcome is unknown")
        assert unknown == (turn.moment == "acting" and victim != "redis")
    assert not fresh.model.refused


def test_kills_at_unplanned_moments_lose_and_repeat_nothing(fresh):
    fresh.start()
    turns = [Turn(fresh, "never", number) for number in range(12)]
    for victim, batch in zip(["worker", "gateway", "redis", "worker"], range(0, 12, 3), strict=True):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda turn: fresh.send(turn.name, turn.name), turns[batch : batch + 3]))
        until(turns[batch].done_so_far)
        fresh.kill(victim)
    for turn in turns:
        fresh.heard(turn.name, "all done")
        assert fresh.replies(turn.name) == ["all done"]
        done = turn.done_so_far()
        assert done == sorted(set(done))
        assert len(done) + fresh.model.seen(turn.name)[-1].text.count("outcome is unknown") >= COMMANDS
    assert not fresh.model.refused


def test_a_rewrite_of_the_log_ends_with_its_redis_and_leaves_no_file(fresh):
    fresh.start()
    redis, server = fresh.app.engine.redis, fresh.child("redis")
    redis.config_set("rdb-key-save-delay", 60_000_000)  # microseconds for each key
    redis.bgrewriteaof()
    (rewriter,) = until(server.children)
    until(lambda: list(fresh.home.local.glob("temp-*")))
    try:
        fresh.kill("redis")
        until(lambda: is_gone(rewriter), 10)
        until(lambda: not list(fresh.home.local.glob("temp-*")), 10)
    finally:
        if not is_gone(rewriter):
            rewriter.kill()
