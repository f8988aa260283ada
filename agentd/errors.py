"""The one error type that people are meant to read."""


class Problem(Exception):
    """Something the reader can fix. Its text is one line that names the cause and the fix."""
