"""Stand-ins for a daemon and for the command that run in the test's own process, at a fraction of the cost."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

from agentd.cli.app import execute
from tests.support.harness import Daemon, until


def cli(daemon, *arguments):
    """As `daemon.cli`."""
    with (
        mock.patch.dict(os.environ, daemon.env, clear=True),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        code = execute(list(arguments))
    return CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())


class Inline:
    """A `World` with the methods of a `Daemon`. Its runs advance only while the test waits for something."""

    def __init__(self, world):
        self.world = world
        self.app, self.model, self.home, self.workspace = world.app, world.model, world.home, world.home.workspace
        self.settle, self.replies = world.rig.settle, world.said

    def command(self, conversation, text):
        return self.world.send(text, conversation)

    def ask(self, conversation, text):
        """The answer, though a notice may have followed it."""
        self.world.ask(text, conversation)
        return [message["text"] for message in self.app.feed.messages(conversation) if not message["notice"]][-1]

    use = Daemon.use

    def heard(self, conversation, part):
        def find():
            self.settle()
            said = (message for message in self.app.feed.messages(conversation) if message["role"] == "assistant")
            return next((message for message in said if part in message["text"]), None)

        return until(find, what=f"{part!r} in {conversation}")
