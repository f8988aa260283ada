"""Takes `<think>` text out of what a model writes. A tag inside code is the model talking about the tag."""

import re

OPEN, CLOSE = "<think>", "</think>"
MARKUP = re.compile(
    r"(?P<code>```.*?```|`[^`\n]*`)"
    r"|<think>.*?</think>\n*"
    r"|^[ \t]*<think>.*"  # reasoning that was cut short
    # Some chat templates open the tag in the prompt, so the answer holds only its end.
    r"|(?P<end>(?<![ \"'(])</think>|</think>$)",
    re.DOTALL | re.MULTILINE,
)


def visible(text: str) -> str:
    if "think>" in text:
        text = MARKUP.sub(lambda found: found["code"] or "", text[unopened_length(text) :])
    return text.lstrip("\n")


def unopened_length(text: str) -> int:
    """How much of the start is reasoning that has a closing tag only."""
    return next((found.end() for found in MARKUP.finditer(text) if found["end"]), 0) if CLOSE in text else 0


class Filter:
    """Passes on a growing text, as far as it is sure to be visible."""

    def __init__(self, is_held: bool) -> None:
        self.is_held = is_held  # the text may be reasoning with no opening tag
        self.text = self.shown = ""

    def add(self, piece: str) -> str:
        self.text += piece
        self.is_held = self.is_held and not unopened_length(self.text)
        # Whether a tag is inside code shows only once the fence is closed.
        if self.is_held or ("think>" in self.text and self.text.count("```") % 2):
            return ""
        text = visible(self.text)
        if OPEN in text:
            text = text[: next((found.start() for found in _open_tags(text)), None)]
        start = text.rfind("<", -len(OPEN))
        return self.advance(text[:start] if start >= 0 and OPEN.startswith(text[start:]) else text)

    def advance(self, text: str) -> str:
        """The part of this visible text that has not been passed on yet."""
        if not text.startswith(self.shown):
            return ""
        added, self.shown = text[len(self.shown) :], text
        return added


def _open_tags(text: str) -> list[re.Match[str]]:
    return [found for found in re.finditer(r"(?s)```.*?```|`[^`\n]*`|<think>", text) if found[0] == OPEN]
