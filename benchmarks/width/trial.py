"""Uses a daemon as people and programs do, and notes how long each use took. A use that fails ends the benchmark."""

import re
import time
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import urlencode

from benchmarks.width.homes import LONG
from tests.support.harness import unique
from tests.support.scripted.model import call


class Trial:
    def __init__(self, daemon, size, site, mail, radicale):
        self.daemon, self.size = daemon, size
        self.site, self.mail, self.radicale = site, mail, radicale
        self.project = daemon.home.root.with_name("project")  # the opened folder
        self.times = defaultdict(list)

    @contextmanager
    def timing(self, name, case=""):
        """`case` tells apart the uses of one thing."""
        started = time.perf_counter()
        yield
        self.times[name, case].append(time.perf_counter() - started)

    def cli(self, command, *arguments, case="", **options):
        with self.timing(f"agentd {command}", case):
            done = self.daemon.cli(*command.split(), *arguments, **options)
        assert not done.returncode, (command, done.stdout, done.stderr)
        return done.stdout

    def http(self, route, body=None, case="", headers=None, **values):
        """`values` fill the route's `{places}`, and the rest is its query."""
        method, pattern = route.split()
        path = re.sub(r"{(\w+)}", lambda place: values.pop(place[1]), pattern)
        with self.timing(route, case):
            status, answer = self.daemon.http(method, f"{path}?{urlencode(values)}", body, headers)
        assert status < 400, (route, status, answer)
        return answer

    def say(self, command, argument="", chat=LONG, case="", expect=""):
        """A command that is refused is answered too, so `expect` names a part of the right reply."""
        assert command[1:] in self.daemon.app.features.commands, command
        with self.timing(command, case):
            reply = self.daemon.command(chat, f"{command} {argument}".strip())
        assert expect in (reply or ""), (command, reply)
        return reply

    def tool(self, tool, /, chat=LONG, case="", says="", **arguments):
        """From the model's call to its next request. `says` is more of the owner's message."""
        marker, model = unique("use"), self.daemon.model
        model.script(marker, call(tool, **arguments), "done")
        self.daemon.ask(chat, f"{marker} {says}".strip())
        asked, *later = model.seen(marker)
        told = next(request for request in later if request.results)  # a clean view may come between
        assert not told.results[0].is_error, (tool, told.results[0].text)
        self.times[f"tool {tool}", case].append(told.received - asked.answered)
        return told.results[0].text
