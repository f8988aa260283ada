"""Errors as people are meant to read them."""

import errno


class UserError(Exception):
    """Something the reader can fix. Its text is one line that names the cause and the fix."""


class DiskFull(UserError):
    """Something failed for lack of room, so its run waits and tries again."""


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, DiskFull):
        return True
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return str(error).startswith("MISCONF") and "No space left" in str(error)  # from Redis


def explain(error: BaseException) -> str:
    """One line for any error, with no traceback."""
    if isinstance(error, UserError):
        return str(error)
    if is_disk_full(error):
        return "The disk is full. Free some space and try again."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
