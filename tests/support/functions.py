"""Writing and running functions in a daemon."""

import textwrap

from tests.support.harness import unique, until
from tests.support.inline import Inline

HEAD = "import os, sys, time\nfrom agentd import OutcomeUnknown, function\n"


def source_of(name, body, options="", above=""):
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"{HEAD}{textwrap.dedent(above)}\n@function({options})\ndef {name}(ctx):\n{body}\n"


def new_name():
    return unique("f").replace("-", "_")


class Bench:
    def __init__(self, daemon):
        self.daemon = daemon
        self.functions = daemon.app.functions
        self.store = self.functions.store
        self.catalog, self.engine = self.functions.catalog, daemon.app.engine
        self.folder = daemon.workspace / "functions"
        self.written = set()

    def until(self, condition, what=None):
        def look():
            if isinstance(self.daemon, Inline):
                self.daemon.settle()
            return condition()

        return until(look, what=what)

    def save(self, file, text):
        """As an editor would. Returns the sidecar's record of the file once it has seen the change."""
        self.written.add(file)
        (self.folder / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        return None if file.startswith("_") else self.seen(file)

    def seen(self, file):
        if isinstance(self.daemon, Inline):  # nothing watches its folder
            self.functions.deployer.sync([file])
        self.until(lambda: not self.functions.deployer._is_stale(file, again=False), what=f"a look at {file}")
        return self.store.source(file)

    def define(self, body, options="", above="", name=None, chat=None):
        """Its notices go to `chat`, by default one that has its name."""
        name = name or new_name()
        self.engine.query("HSET", f"function:{name}", "chat", chat or name)
        assert not self.save(f"{name}.py", source_of(name, body, options, above)).error
        return name

    def start(self, name, input=None, trigger="agent", outside=False):
        """A run that the agent asked for is not repaired."""
        with self.engine.batch() as tx:
            return self.catalog.start(tx, self.store.find(name), trigger, input, outside)

    def ended(self, id):
        self.until(lambda: self.engine.get(id).finished, what=f"the end of run {id}")
        return self.functions.report(self.engine.get(id))

    def run(self, name, input=None, **options):
        return self.ended(self.start(name, input, **options))

    def result(self, name, input=None):
        report = self.run(name, input)
        assert report.status == "completed", report.error
        return report.result

    def asleep(self, id):
        self.until(lambda: self.engine.get(id).status == "waiting", what=f"run {id} to wait")

    def completed(self, name, count=1):
        def find():
            reports = [report for report in self.functions.runs(name, 500) if report.status == "completed"]
            return len(reports) >= count and reports[::-1]

        return self.until(find, what=f"{count} completed runs of {name}")

    def emit(self, event, data=None, outside=False):
        self.engine.emit(f"function:{event}", {"data": data, "outside": outside})

    def clear(self):
        for file in self.written:
            (self.folder / file).unlink(missing_ok=True)
        self.functions.deployer.sync([file for file in self.written if not file.startswith("_")])
