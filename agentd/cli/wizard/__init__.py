"""The steps of `agentd setup`. To add one, add a module with:

- `ORDER`, a number: lower runs first. The home exists from 20 on, and the model's key is settled at 40.
- `run(home: Home, interactive: bool) -> None`. It asks nothing unless `interactive`, and is safe to run again.

A step talks on standard error (`output.note`, and `err=True` for typer's prompts), because `agentd ask` may be what
started it. It raises `UserError` only if the daemon could not start; anything less is a note.
"""

import pkgutil
import sys
from importlib import import_module

from agentd.storage.home import Home


def run(home: Home, always_check: bool = False) -> None:
    """It ends by trying the model: in a terminal, or with `always_check`."""
    interactive = sys.stdin.isatty() and sys.stderr.isatty()
    steps = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    for step in sorted(steps, key=lambda step: step.ORDER):
        step.run(home, interactive)
    if interactive or always_check:
        from agentd.cli.model_check import check_model

        check_model(home)
