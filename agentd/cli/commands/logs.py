import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from agentd.cli.output import note, owner_zone, say
from agentd.errors import UserError
from agentd.storage.home import Home

Level = Literal["info", "warning", "error", "critical"]
FIELDS = ("time", "level", "role", "run", "message")
Entry = dict[str, str | None]


def register(cli: typer.Typer) -> None:
    cli.command()(logs)


def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="At most this many entries.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new entries.")] = False,
    run: Annotated[str, typer.Option(help="Only this run: its id, or the start of it.")] = "",
    role: Annotated[str, typer.Option(help="Only this role, such as worker.")] = "",
    level: Annotated[Level, typer.Option(case_sensitive=False, help="Only this level and above.")] = "info",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Show the newest entries of this machine's log."""
    log, levels = Home.find().log, get_args(Level)[get_args(Level).index(level) :]

    zone = None
    with suppress(UserError):  # the log is where one looks when the settings cannot be read
        zone = owner_zone()

    def wanted(texts: Iterable[bytes]) -> Iterator[Entry]:
        for text in texts:
            with suppress(ValueError, KeyError, TypeError):  # a full disk or a power cut tears a line
                entry = json.loads(text) if run.encode() in text else {}
                if entry["level"] in levels and role.lower() in ("", entry["role"]):
                    yield from [entry] if (entry["run"] or "").startswith(run) else []

    def show(entries: Iterable[Entry]) -> None:
        for entry in entries:
            say(json.dumps(entry) if as_json else _line(entry, zone))

    current = _follow(log)
    newest_first = list(islice(wanted(reversed(next(current))), lines))
    for older in sorted(log.parent.glob(f"{log.name}.[0-9]")):
        if len(newest_first) < lines:
            newest_first += islice(wanted(reversed(older.read_bytes().splitlines())), lines - len(newest_first))
    show(reversed(newest_first))
    if not (newest_first or follow):
        note(f"Nothing like that is in {log}.")
    while follow:
        time.sleep(0.2)
        show(wanted(next(current)))


def _line(entry: Entry, zone: tzinfo | None) -> str:
    with suppress(ValueError):
        at = datetime.fromisoformat(entry.get("time") or "").astimezone(zone)
        entry = entry | {"time": at.isoformat(timespec="milliseconds")}
    return " ".join(filter(None, map(entry.get, FIELDS)))


def _follow(path: Path) -> Iterator[list[bytes]]:
    """Each time, the whole lines that are new, across rotations."""
    while True:
        if not path.exists():
            yield []
            continue
        with suppress(FileNotFoundError), path.open("rb") as file:
            rest, is_current = b"", True
            while is_current:
                is_current = path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))
                *whole, rest = (rest + file.read()).split(b"\n")
                yield whole
