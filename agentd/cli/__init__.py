"""The `agentd` command. This file imports no library, so that `packages` works before any is installed."""

import gc
import sys


def main() -> None:
    # Collecting, during the imports and again at the exit, would take two fifths of a command's time.
    gc.set_threshold(100_000)
    from agentd.cli.app import execute

    code = execute(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
