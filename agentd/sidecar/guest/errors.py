"""Exceptions as JSON and back, so that a replay catches what the first pass caught."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

MAX_MESSAGE_LENGTH, MAX_TRACEBACK_LENGTH = 2000, 8000
OWN = (str(Path(__file__).parents[2]), "<frozen importlib")
# By name, to cover the standard library, requests, urllib3 and httpx without importing them.
NETWORK_FAULTS = {"ConnectionError", "TimeoutError", "gaierror", "URLError", "IncompleteRead", "SSLEOFError"}
NETWORK_FAULTS |= {"Timeout", "TimeoutException", "NetworkError", "ProxyError", "RemoteProtocolError"}
ADVICE = {
    MemoryError: "The function ran out of memory. Its limit is the setting `functions.memory_mb`.",
    SystemExit: "The code called exit. Return from the function instead, and do no work at import.",
}


def describe(error: BaseException) -> dict[str, Any]:
    if recorded := vars(error).get("_recorded"):
        return dict(recorded)
    kind = type(error)
    details = {name: getattr(error, name, None) for name in ("errno", "strerror", *vars(error))}
    return {
        "module": kind.__module__,
        "type": kind.__qualname__,
        "message": ADVICE.get(kind, str(error)[:MAX_MESSAGE_LENGTH]),
        "traceback": _traceback(error)[-MAX_TRACEBACK_LENGTH:],
        "details": {name: value for name, value in details.items() if _is_small(value)},
        "blame": next(filter(None, map(_blame, _chain(error))), "code"),
        "step": next((vars(each)["_recorded"]["step"] for each in _chain(error) if "_recorded" in vars(each)), None),
    }


def revive(recorded: dict[str, Any]) -> BaseException:
    """An instance of a subclass of what was raised, with its text and its simple attributes."""
    members = {"__str__": lambda _: recorded["message"], "__module__": recorded["module"], "_recorded": None}
    name = recorded["type"].rpartition(".")[2]
    try:
        base: Any = sys.modules.get(recorded["module"]) or import_module(recorded["module"])
        for part in recorded["type"].split("."):
            base = getattr(base, part)
        error: BaseException = base.__new__(type(name, (base,), members))
    except Exception:  # a class that was made inside a function, or that cannot be made without its arguments
        error = type(name, (Exception,), members)()
    error.args = (recorded["message"],)
    for detail, value in recorded["details"].items():
        with suppress(AttributeError, TypeError):
            setattr(error, detail, value)
    here = "".join(traceback.format_list(_theirs(traceback.extract_stack())))
    inside = recorded["traceback"].removeprefix("Traceback (most recent call last):\n")
    vars(error)["_recorded"] = recorded | {"traceback": f"Traceback (most recent call last):\n{here}{inside}"}
    return error


def _is_small(value: object) -> bool:
    return isinstance(value, int) or (isinstance(value, str) and len(value) <= MAX_MESSAGE_LENGTH)


def _traceback(error: BaseException) -> str:
    """Without our own frames, and without the last lines, which name the error."""
    return "Traceback (most recent call last):\n" + "".join(
        traceback.format_list(_theirs(traceback.extract_tb(error.__traceback__)))
        + (traceback.format_exception_only(error)[:-1] if isinstance(error, SyntaxError) else [])
    )


def _theirs(frames: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if not frame.filename.startswith((*OWN, "<string>"))]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _blame(error: BaseException) -> str | None:
    if recorded := vars(error).get("_recorded"):
        return str(recorded["blame"])
    # urllib, then requests and httpx.
    status = vars(error).get("code") or getattr(vars(error).get("response"), "status_code", None)
    if isinstance(status, int) and 400 <= status < 600:
        return "network" if status in (408, 429) or status >= 500 else "code"
    return "network" if NETWORK_FAULTS & {base.__name__ for base in type(error).__mro__} else None
