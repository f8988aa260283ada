"""Small helpers for text that is shown to people."""


def shorten(text: str, length: int) -> str:
    """At most `length` characters, with an ellipsis if some were cut."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def short_line(text: str, length: int) -> str:
    """`shorten`, on one line."""
    return shorten(" ".join(text.split()), length)


def last_line(text: str) -> str:
    """Where a program that failed usually gives the reason."""
    return text.strip().rpartition("\n")[2]
