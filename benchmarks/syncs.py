"""A disk that syncs as slowly as a laptop's or a small server's, for any program that is started from a benchmark."""

import atexit
import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SLOW_MS = 5
SOURCE = Path(__file__).with_suffix(".c")


@cache
def library(source=SOURCE):
    folder = tempfile.mkdtemp(prefix="syncs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    built = f"{folder}/syncs.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", built, source], check=True)
    return built


def add_option(parser):
    parser.add_argument("--slow-syncs", action="store_true", help=f"make each sync take {SLOW_MS} ms longer; needs cc")


def environment(is_slow=True):
    """The variables to add to a program's own."""
    return {"LD_PRELOAD": library(), "SYNC_DELAY_MS": str(SLOW_MS)} if is_slow else {}


def with_git(folder, variables):
    """agentd gives git none of its environment but the `PATH`, so a stand-in in `folder` passes the variables on."""
    if not variables:
        return {}
    (git := Path(folder, "git-bin", "git")).parent.mkdir()
    command = shlex.join([*(f"{name}={value}" for name, value in variables.items()), shutil.which("git")])
    git.write_text(f'#!/bin/sh\nexec env {command} "$@"\n')
    git.chmod(0o755)
    return variables | {"PATH": f"{git.parent}{os.pathsep}{os.environ['PATH']}"}
