"""How commands print: plain text for people, or JSON with `--json`."""

import json
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import typer

from agentd.storage.home import Home
from agentd.strings import short_line

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

CELL_WIDTH = 60
# Colour codes, control characters other than tab and newline, direction overrides, and what UTF-8 cannot encode.
UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Text that cannot steer the terminal."""
    return UNPRINTABLE.sub("", text)


def say(text: str) -> None:
    """The result of a command, on standard output."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Anything else, on standard error."""
    print(plain(text), file=sys.stderr, flush=True)


def dump(data: object) -> None:
    print(json.dumps(data, indent=2, default=str), flush=True)


def record(fields: Mapping[str, Any], as_json: bool = False) -> None:
    """One field a line, in full. Empty fields show only in JSON."""
    if as_json:
        dump(fields)
        return
    shown = {label: text for label, value in fields.items() if (text := _text(value))}
    width = max(map(len, shown), default=0) + 2
    for label, text in shown.items():
        say(label.ljust(width) + textwrap.indent(text, " " * width).lstrip())


def table(
    rows: Sequence[Mapping[str, Any]], as_json: bool = False, columns: Sequence[str] = (), empty: str = "Nothing yet."
) -> None:
    """One row a line, with long cells cut short. JSON has every field in full, whatever `columns` picks."""
    if as_json:
        dump(rows)
    elif not rows:
        say(empty)
    else:
        columns = columns or list(rows[0])
        lines = [[name.upper() for name in columns], *([_cell(row.get(name)) for name in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        for line in lines:
            say("  ".join(map(str.ljust, line, widths)).rstrip())


def moment(seconds: float | None) -> str:
    """A time since the epoch, in the owner's time zone."""
    return "" if seconds is None else f"{datetime.fromtimestamp(seconds, owner_zone()):%Y-%m-%d %H:%M:%S %Z}"


def owner_zone() -> tzinfo:
    return _zone(Home.find().root)


@cache
def _zone(home: Path) -> tzinfo:
    from agentd.service import build

    return build.load_settings(Home(home)).zone


def extras(message: Mapping[str, Any]) -> list[str]:
    """A chat message's files, and its buttons as the commands to type."""
    files = [f"File: {path}" for path in message.get("files") or []]
    return files + [f"{button['label']}: {button['command']}" for button in message.get("buttons") or []]


def _text(value: object) -> str:
    if value in (None, [], {}):
        return ""
    return plain(json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value))


def _cell(value: object) -> str:
    return short_line(_text(value), CELL_WIDTH)
