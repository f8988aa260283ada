"""Installs from a wheel and from a git URL as a user who is not root, and runs the main job. Needs a package index."""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from uv import find_uv_bin

from benchmarks.measure import report, timed
from tests.support import unprivileged
from tests.support.harness import Daemon
from tests.support.unprivileged import BASE, CHECKOUT


def install_and_run(label, origin):
    with tempfile.TemporaryDirectory() as name, closing(Daemon(folder := Path(name).resolve())) as daemon:
        as_user = unprivileged.as_user(folder, [BASE])

        def run(*command):
            subprocess.run([*as_user, *command], env=os.environ | {"HOME": name}, cwd=folder, check=True)

        source = origin(folder, run)
        run(BASE / "bin/python3", "-m", "venv", "env")
        (seconds,) = timed(lambda: run("env/bin/python", "-m", "pip", "install", "--quiet", source))
        unprivileged.do_main_job(daemon, unprivileged.start(daemon, [*as_user, folder / "env/bin/agentd"]))
        assert daemon.cli("stop").returncode == 0
        report(f"From {label}: pip install", seconds, "s")
        size = subprocess.check_output(["du", "-sb", folder / "env"]).split()[0]
        report(f"From {label}: the environment, after the main job passed", int(size) / 10**6, "MB")


def wheel(folder, run):
    subprocess.run(
        [find_uv_bin(), "build", "-q", "--wheel", "--python", sys.executable, "-o", folder, CHECKOUT], check=True
    )
    return next(folder.glob("*.whl"))


def git_url(folder, run):
    """The last commit, in a repository of the user's own: git refuses another user's."""
    subprocess.run(["git", "-C", CHECKOUT, "bundle", "create", "-q", folder / "bundle", "HEAD"], check=True)
    run("git", "-c", "advice.detachedHead=false", "clone", "-q", "bundle", "origin")
    return f"git+{(folder / 'origin').as_uri()}"


if __name__ == "__main__":
    install_and_run("a wheel", wheel)
    install_and_run("a git URL", git_url)
