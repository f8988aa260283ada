"""Drives the `browser` tool through real turns, from a script that sees only what the tool returns."""

import re

import psutil

from tests.support.harness import unique
from tests.support.scripted.model import call, say
from tests.support.world import is_clean_view


def browser(action, **arguments):
    return call("browser", action=action, **arguments)


def ref(page, words):
    """The reference on the first line that has these words."""
    found = re.search(rf"{re.escape(words)}.*\[ref=(\w+)\]", page)
    assert found, f"No {words} in:\n{page}"
    return found[1]


class Browsing:
    def __init__(self, world):
        self.world = world
        self.app = world.app
        self.service = world.app.features.tools.tools["browser"].run.__self__.service
        self.asked = []  # the kind and subject of each permission, by question
        world.model.when(is_clean_view, say("I need the hidden text."))

    def run(self, words, script, answer="/approve", chat="main", bare=False):
        """`script` is a generator that yields calls and is sent their results. Every question gets `answer`.

        `bare` words are sent with no marker before them.
        """
        marker, steps, outcome = words if bare else unique("turn"), script(), []
        started = []

        def step(request):
            try:
                result = request.results[-1].text if started else None
                started.append(True)
                return steps.send(result and re.sub(r"</?(untrusted|outside)[^>]*>\n?", "", result).strip())
            except StopIteration:
                outcome.append(None)
            except Exception as error:
                outcome.append(error)
            return "done"

        self.world.model.script(marker, *[step] * 200)
        self.world.send(words if bare else f"{marker} {words}", chat)
        self.world.rig.settle()
        while questions := self.app.policy.approvals.pending():
            self.asked.append([(need.kind, need.subject) for need in questions[0].needs])
            self.world.send(f"{answer} {questions[0].id}", chat)
            self.world.rig.settle()
        assert outcome, self.world.said(chat)
        if outcome[0]:
            raise outcome[0]

    def close(self):
        for conversation in list(self.service._sessions):
            self.service.close(conversation)

    def processes(self, conversation="main"):
        """The sandbox, and all that runs in it."""
        sandbox = psutil.Process(self.service._sessions[conversation].chromium.process.pid)
        return [sandbox, *sandbox.children(recursive=True)]
