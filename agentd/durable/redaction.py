"""Removes secrets from the content of a record, and leaves its identifiers alone.

A secret may equal a chat's id or an ordinary word. Rewriting a route, an id or a hash would break what refers to it.
Any field that is not listed here is content, so a new field is safe by default.
"""

import re
from collections.abc import Callable
from typing import Any

from pydantic_core import to_jsonable_python

_ROUTES = {"address", "chat", "conversation", "group", "list", "route", "subject", "user"}
_IDS = {"cause", "function", "goal", "holder", "id", "job", "key", "name", "parent", "reference", "run", "turn"}
_FILES = {"digest", "file", "files", "folder", "hosts", "path", "version"}
_CHOICES = {"cron", "event", "kind", "model", "on", "origin", "queue", "role", "sender", "status", "trigger", "type"}
IDENTIFIER_FIELDS = {*_ROUTES, *_IDS, *_FILES, *_CHOICES, "zone"}
# These hold data whose shape a model, a function or a caller chose, so the names inside them mean nothing to us.
DATA_FIELDS = {"arguments", "body", "data", "final", "headers", "native", "payload", "query", "schema", "value"}
FIELD_NAME = re.compile(r"[a-z_]{1,24}")


class Verbatim(str):
    """Text that is stored as it is: an identifier outside a named field, or a record that is already redacted."""

    __slots__ = ()


def redact_record(value: Any, redact: Callable[[str], str], field: str = "") -> Any:
    """For the daemon's own records, whose field names say what is an identifier."""
    if field in DATA_FIELDS:
        return redact_data(value, redact)
    if isinstance(value, str):
        return value if field in IDENTIFIER_FIELDS or isinstance(value, Verbatim) else redact(value)
    if isinstance(value, list | tuple):
        return [redact_record(item, redact, field) for item in value]
    if isinstance(value, dict):
        fields = ((str(name), item) for name, item in value.items())
        return {
            name if FIELD_NAME.fullmatch(name) else redact(name): redact_record(item, redact, name)
            for name, item in fields
        }
    if value is None or isinstance(value, int | float):
        return value
    return redact_record(to_jsonable_python(value, inf_nan_mode="null"), redact, field)


def redact_data(value: Any, redact: Callable[[str], str]) -> Any:
    """For data from a model, a function or a caller: every string is content, the keys too."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [redact_data(item, redact) for item in value]
    if isinstance(value, dict):
        return {redact(str(name)): redact_data(item, redact) for name, item in value.items()}
    if value is None or isinstance(value, int | float):
        return value
    return redact_data(to_jsonable_python(value, inf_nan_mode="null"), redact)
