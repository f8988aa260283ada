"""Finds daemons that run from this installation on another home. An update would replace their code under them."""

import os
import sysconfig
from contextlib import suppress
from pathlib import Path

from agentd.storage.home import Home

DAEMON_COMMANDS = {"run", "gateway", "worker", "sidecar"}


def running(home: Home) -> list[Path]:
    scripts, found = Path(sysconfig.get_path("scripts")).resolve(), set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # it has ended, or is the kernel's or another user's
            python, *arguments, command = _words(process / "cmdline")
            is_daemon = command in DAEMON_COMMANDS and any(Path(word).name == "agentd" for word in arguments)
            if is_daemon and (process / "cwd" / python).parent.resolve() == scripts:
                found.add(_home_of(process))
    return sorted(found - {home.root})


def _home_of(process: Path) -> Path:
    variables = dict(word.partition("=")[::2] for word in _words(process / "environ"))
    root = variables.get("AGENTD_HOME") or "~/.agentd"
    return (process / "cwd" / Path(root).expanduser()).resolve()


def _words(file: Path) -> list[str]:
    return os.fsdecode(file.read_bytes()).split("\0")[:-1]
