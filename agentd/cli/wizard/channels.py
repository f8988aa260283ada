"""Connects the chat apps that declare a setup step, and checks their tokens."""

import os
from typing import Any

import typer

from agentd.channels.spec import ChannelSettings, ChannelSpec, Setup
from agentd.cli.daemon import is_running
from agentd.cli.output import note
from agentd.errors import UserError
from agentd.service import build
from agentd.storage import config
from agentd.storage.home import Home


def run(home: Home, interactive: bool) -> None:
    steps = {spec.name: (spec, spec.setup) for spec in build.CHANNELS if spec.setup}
    for spec, setup in steps.values():
        settings = spec.settings_in(build.load_settings(home))
        if settings.is_on():
            _check(setup, settings)
    question = f"Connect a chat app? Type {' or '.join(steps)} (Enter skips this)"
    while interactive and (choice := _ask(question).lower()):
        if choice in steps:
            _connect(home, *steps[choice])


def _ask(question: str, hidden: bool = False) -> str:
    return str(typer.prompt(question, "", hide_input=hidden, show_default=False, err=True)).strip().strip("\"'")


def _connect(home: Home, spec: ChannelSpec[Any], setup: Setup[Any]) -> None:
    note(setup.instructions)
    while True:
        tokens = {}
        for name, question in setup.prompts.items():
            tokens[name] = _ask(f"{question} (hidden; Enter skips this)", hidden=True)
            if not tokens[name]:
                return
        if _check(setup, spec.settings_in(build.load_settings(home)).model_copy(update=tokens)):
            break
    changes = {f"{spec.name}.{name}": token for name, token in tokens.items()}
    build.save_settings(home, changes)
    for variable in filter(os.environ.get, map(config.variable, changes)):
        note(f"{variable} is set, and wins over what was saved.")
    restart = "Restart agentd: `agentd stop`, then `agentd`. " if is_running(home) else ""
    note(f"Saved. {restart}Once agentd runs, write to the bot. It answers with a code for `agentd pair`.")


def _check(setup: Setup[Any], settings: ChannelSettings) -> bool:
    """Prints the outcome, and returns whether the tokens work."""
    tokens = "".join(getattr(settings, name) or "" for name in setup.prompts)
    try:
        if not (tokens.isascii() and tokens.isprintable() and " " not in tokens):
            raise UserError("That has spaces or unusual characters, which no token has. Paste the token alone.")
        note(setup.check(settings))
    except UserError as error:
        note(str(error))
        return False
    return True
