"""The `agentd` command. This file imports no library, so that `packages` works before any is installed."""

import sys


def main() -> None:
    from agentd.cli.app import execute

    sys.exit(execute(sys.argv[1:]))
