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
# Families whose chat template may open the tag for one request and not for the next.
THINKERS = re.compile(r"(?i)think|reason|qwen-?3|qwq|deepseek|\br1\b|glm|kimi|minimax|nemotron|exaone|smollm3|step-?3")


class Habit:
    """What one model has shown of how it reasons. Only a whole reply tells whether its start was reasoning."""

    def __init__(self, model: str) -> None:
        self.is_thinker = bool(THINKERS.search(model)) and not re.search("(?i)instruct|coder", model)
        self.was_untagged = False  # some reasoning came with a closing tag only
        self.was_apart = False  # the server sent some reasoning in a field of its own
        self.plain_efforts: set[str | None] = set()  # at which it has answered without reasoning

    def must_hold(self, effort: str | None) -> bool:
        """Whether its text may begin with reasoning, and so cannot be streamed."""
        return self.was_untagged or not (self.was_apart or (effort in self.plain_efforts and not self.is_thinker))

    def is_unfinished(self, text: str, effort: str | None) -> bool:
        """Whether a reply that was cut short holds only reasoning."""
        is_likely = self.is_thinker and not self.was_apart and effort not in self.plain_efforts
        return (self.was_untagged or is_likely) and CLOSE not in text

    def note(self, text: str, effort: str | None, is_answer: bool) -> None:
        """Learn from a reply. Around a tool call a server may drop the tag, so only an answer counts as plain."""
        if unopened_length(text):
            self.was_untagged = True
        elif is_answer:
            self.plain_efforts.add(effort)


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
