"""The steps of `agentd setup`. Each is a module with `run(home, interactive)`, listed in `run` below.

A step asks nothing unless `interactive`, and is safe to run again.
A step talks on standard error (`output.note`, and `err=True` for typer's prompts), because `agentd ask` may be what
started it. It raises `UserError` only if the daemon could not start; anything less is a note.
"""

import sys

from agentd.storage.home import Home


def run(home: Home, always_check: bool = False, may_ask: bool = True) -> None:
    """Run the steps. In a terminal, or with `always_check`, end by trying the model."""
    from agentd.cli.wizard import channels, folder, key, local_model, mail, moving_in, programs, provider, sandbox

    interactive = may_ask and sys.stdin.isatty() and sys.stderr.isatty()
    for step in (programs, folder, sandbox, moving_in, provider, key, local_model, channels, mail):
        step.run(home, interactive)
    if interactive or always_check:
        from agentd.cli.model_check import check_model

        check_model(home)
