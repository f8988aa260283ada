"""Each player acts on what it has been told, and looks at the page only when that is not enough."""

import re
import time
from dataclasses import dataclass

from agentd.browser.tools import BrowserTool


@dataclass
class Call:
    kind: str
    result: str
    seconds: float


class Player:
    def __init__(self, use):
        self.use, self.calls = use, []
        self.seen = []  # the results since the last navigation

    def act(self, kind, *tool, **arguments):
        self.keep(self.call(kind, *tool, **arguments))

    def keep(self, call):
        self.calls.append(call)
        self.seen.append(call.result)

    def ref(self, name, on_long_page=False):
        pattern = rf'"{re.escape(name)}".*\[ref=(\w+)\]'
        if not re.search(pattern, "\n".join(self.seen)):
            self.keep(self.look(name if on_long_page else None))
        return re.findall(pattern, "\n".join(self.seen))[-1]

    def read(self, text):
        """Of a search and the whole page, only the shorter one that has the text is counted."""
        if text not in self.seen[-1]:
            self.keep(min((call for call in map(self.look, (text, None)) if self.shows(call, text)), key=size))

    def shows(self, call, text):
        return text in call.result and "No matches" not in call.result


def size(call):
    return len(call.result)


class Ours(Player):
    """The clock runs around the tool, with its rules and durable steps, and not around the model's request."""

    seconds = 0

    @classmethod
    def add_clock(cls):
        run = BrowserTool.run

        def timed(*arguments):
            started = time.perf_counter()
            try:
                return run(*arguments)
            finally:
                cls.seconds += time.perf_counter() - started

        BrowserTool.run = timed

    def call(self, kind, **arguments):
        before = Ours.seconds
        return Call(kind, self.use(kind, **arguments), Ours.seconds - before)

    def look(self, text):
        return self.call("look", **({"text": text} if text else {}))

    def open(self, url):
        self.seen = []
        self.act("open", url=url)

    def click(self, name, on_long_page=False):
        self.act("click", ref=self.ref(name, on_long_page))

    def hover(self, name):
        self.act("hover", ref=self.ref(name))

    def type(self, name, text, submit=False):
        self.act("type", ref=self.ref(name), text=text, submit=submit)

    def fill(self, fields):
        self.act("type", fields={self.ref(name): text for name, text in fields.items()})

    def select(self, name, option):
        self.act("select", ref=self.ref(name), text=option)

    def press(self, key):
        self.act("press", text=key)

    def accept(self):
        self.act("accept")

    def back(self):
        self.act("back")


class Theirs(Player):
    def call(self, kind, tool, **arguments):
        started = time.perf_counter()
        result = self.use(f"browser_{tool}", arguments)
        text = "\n".join(part.text for part in result.content)
        assert not result.is_error, text
        return Call(kind, text, time.perf_counter() - started)

    def look(self, text):
        return self.call("look", "find", text=text) if text else self.call("look", "snapshot")

    def open(self, url):
        self.seen = []
        self.act("open", "navigate", url=url)

    def click(self, name, on_long_page=False):
        self.act("click", "click", target=self.ref(name, on_long_page))

    def hover(self, name):
        self.act("hover", "hover", target=self.ref(name))

    def type(self, name, text, submit=False):
        self.act("type", "type", target=self.ref(name), text=text, submit=submit)

    def fill(self, fields):
        each = [{"target": self.ref(name), "name": name, "type": "textbox", "value": fields[name]} for name in fields]
        self.act("type", "fill_form", fields=each)

    def select(self, name, option):
        self.act("select", "select_option", target=self.ref(name), values=[option])

    def press(self, key):
        self.act("press", "press_key", key=key)

    def accept(self):
        self.act("accept", "handle_dialog", accept=True)

    def back(self):
        self.act("back", "navigate_back")
