"""A message such as "done, go on" asks for nothing new: it continues the request before it."""

import re
from collections.abc import Sequence

GO_ON = re.compile(r"\b(done|continue|proceed|resume|retry|ready|again|(go|carry) on|go ahead|keep going)\b")
# These count only as the whole message: "you can go" and "I can do it" mean something else.
GO = re.compile(r"\W*((ok|okay|yes|please)\W+)*(go|go for it|do it)(\W+(now|please))?\W*")
FILLERS = frozenset(
    """all am and can did fixed have i in is it it's i'm i've just logged now ok okay please signed so thank thanks
    that that's then try yep yes you""".split()  # noqa: SIM905
)
MAX_LENGTH = 80


def only_continues(text: str) -> bool:
    if len(text) > MAX_LENGTH:
        return False
    if GO.fullmatch(text.lower()):
        return True
    rest, found = GO_ON.subn(" ", text.lower().replace("\u2019", "'"))
    return bool(found) and FILLERS.issuperset(re.findall(r"[\w']+", rest))


def continued_request(words: str, earlier: Sequence[str]) -> str:
    """The one of the owner's earlier messages that these words go on with, or "" if they ask for something."""
    if not only_continues(words):
        return ""
    return next((text for text in reversed(earlier) if not only_continues(text)), "")
