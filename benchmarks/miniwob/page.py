"""A page as a solution knows it: by the tool's text and nothing else."""

import re


class Page:
    def __init__(self, use, url):
        self._use, self.log = use, []
        self._text = self._call("open", url=url)
        self.task = self.lines[0]

    def _call(self, action, **arguments):
        result = self._use(action, **arguments)
        self.log.append(f"> {action} {arguments}\n{result}")
        return result

    def do(self, action, **arguments):
        self._text = None
        return self._call(action, **arguments)

    @property
    def lines(self):
        """Without the title."""
        self._text = self._text or self._call("look")
        return self._text.splitlines()[1:]

    @property
    def text(self):
        return "\n".join(self.lines[1:])

    def wanted(self, pattern=r'"(.*)"'):
        """What the task says at the pattern's groups."""
        groups = re.search(pattern, self.task).groups()
        return groups if len(groups) > 1 else groups[0]

    def elements(self, role=r"\w+", after=""):
        """The name and reference of each."""
        text = self.text[self.text.index(after) :]
        return re.findall(rf'^(?:{role})(?: "(.*?)")?(?: .*)? \[ref=(\w+)\]$', text, re.MULTILINE)

    def refs(self, role, after=""):
        return [ref for _, ref in self.elements(role, after)]

    def find(self, name, role=r"\w+", after=""):
        return next((ref for found, ref in self.elements(role, after) if found == name), None)

    def click(self, name, role=r"\w+", after=""):
        ref = self.find(name, role, after)
        assert ref, f"There is no {name}."
        return self.do("click", ref=ref)

    def answer(self, *texts, role="textbox", button="Submit"):
        """Fills the first fields, and submits."""
        submit = self.find(button)
        self.do("type", fields=dict(zip(self.refs(role), texts, strict=False)))
        self.do("click", ref=submit)
