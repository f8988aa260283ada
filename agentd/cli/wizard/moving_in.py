"""Offers to import each other assistant's home that it finds. `agentd import` asks its questions here too."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

from agentd.cli.daemon import is_running
from agentd.cli.output import note
from agentd.service import build, importing, offline
from agentd.service.app import App
from agentd.service.importing import applying, record
from agentd.service.importing.plan import Plan
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    imported = {done.source for done in record.load(home)}
    for folder in importing.find_homes():
        if folder.resolve() in imported:
            continue
        if not interactive:
            note(f"Found another assistant's home. To move in, run `agentd import {folder}`.")
        elif typer.confirm(f"Found another assistant in {folder}. See what can be imported?", default=True, err=True):
            preview(plan := importing.read(folder), note)
            if typer.confirm("Import this?", default=True, err=True):
                carry_out(home, plan, ask_for_keys(plan), note)


def preview(plan: Plan, show: Callable[[str], None]) -> None:
    show(f"{plan.name}, in {plan.root}, which will not be changed:")
    for line in plan.preview() or ["Nothing that can be imported."]:
        show(f"  {line}")


def ask_for_keys(plan: Plan) -> bool:
    return bool(plan.keys or plan.tokens) and typer.confirm("Copy its keys and bot tokens too?", err=True)


def carry_out(home: Home, plan: Plan, with_keys: bool, show: Callable[[str], None]) -> None:
    was_running = is_running(home)
    with opened(home) as app:
        added = applying.apply(app, plan, with_keys)
    if plan.left_out:
        show("Left out:")
    for line in plan.left_out:
        show(f"  {plan.without_keys(line)}")
    show(f"Imported {counted(added)}. `agentd import --undo` takes it back." if added else "Nothing new to import.")
    if plan.tokens or plan.jobs:
        when = "now" if was_running else "before you start agentd"
        show(f"Stop {plan.name} {when}: two programs that poll one bot take each other's messages, and both run jobs.")


def counted(things: Counter[str]) -> str:
    return ", ".join(f"{count:,} {kind.removesuffix('s') if count == 1 else kind}" for kind, count in things.items())


@contextmanager
def opened(home: Home) -> Iterator[App]:
    with offline.redis_running(home, build.load_settings(home)):
        yield build.connect(home)
