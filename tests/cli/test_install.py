import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.scripted.model import call, say

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.timeout(300)
def test_the_wheel_and_a_git_url_each_run_the_main_job_outside_the_checkout(fresh, tmp_path):
    """One test, so that the two installs share their dependencies."""
    uv, source, venv = find_uv_bin(), tmp_path / "source", tmp_path / "venv"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "node_modules"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        run(*git, *arguments, cwd=source, env={**os.environ, "GIT_CONFIG_GLOBAL": os.devnull})
    run(uv, "build", "--wheel", "--out-dir", tmp_path, cwd=source)
    run(uv, "venv", "--python", sys.executable, venv, cwd=tmp_path)

    for kind, package in {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{source.as_uri()}"}.items():
        options = ["--python", venv, "--reinstall-package", "agentd", "--constraints", "constraints.txt"]
        run(uv, "pip", "install", *options, package, cwd=source)
        home = tmp_path / kind
        env = {**fresh.env, "AGENTD_HOME": str(home), "PYTHONPATH": ""}
        fresh.model.script(f"install-{kind}", call("bash", command=f"echo {kind} > made.txt"), say("Made it."))
        try:
            assert run(venv / "bin/agentd", "ask", f"install-{kind}", cwd=tmp_path, env=env) == "Made it.\n"
        finally:
            run(venv / "bin/agentd", "stop", cwd=tmp_path, env=env)
        assert (home / "workspace/made.txt").read_text() == f"{kind}\n"
        assert (home / "workspace/SOUL.md").read_text() == (CHECKOUT / "workspace/SOUL.md").read_text()
        assert (home / "workspace/MEMORY.md").exists()
