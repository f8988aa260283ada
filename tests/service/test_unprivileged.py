"""The main job as most owners run it: not as root, and with Python behind a symlink, as uv installs it."""

import os
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from agentd.safety.sandbox import fault
from agentd.storage.home import PACKAGE
from tests.support.functions import source_of
from tests.support.harness import Daemon, until
from tests.support.scripted.model import call

NOBODY = 65534


@pytest.fixture
def folder():
    """pytest's own temporary folders are closed to other users."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name).resolve()


def install_behind_symlink(folder, base, packages):
    """An environment that sees these packages, and whose Python is reached through a link to `base`."""
    (folder / "python").symlink_to(base)
    python = folder / "python/bin" / f"python{sysconfig.get_python_version()}"
    (folder / "venv/bin").mkdir(parents=True)
    (folder / "venv/bin/python").symlink_to(python)
    (folder / "venv/pyvenv.cfg").write_text(f"home = {python.parent}\n")
    (site := folder / "venv/lib" / python.name / "site-packages").mkdir(parents=True)
    (site / "packages.pth").write_text("".join(f"{path}\n" for path in packages))
    return folder / "venv/bin/python"


def as_nobody(needed):
    """A command prefix. Root's Python and checkout may lie in a closed folder, so they are mounted for the user."""
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & stat.S_IXOTH}
    command = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    command += [word for above in sorted(closed) for word in ("--tmpfs", above)]
    command += [word for path in needed for word in ("--dir", path.parent, "--ro-bind", path, path)]
    return [*command, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


@pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
def test_a_turn_a_command_and_a_function_work_for_an_ordinary_user(folder):
    base, packages = Path(sys.base_prefix).resolve(), [PACKAGE.resolve().parent, Path(sysconfig.get_path("purelib"))]
    python = install_behind_symlink(folder, base, packages)
    as_user = []
    if os.getuid() == 0:
        os.chown(folder, NOBODY, NOBODY)
        as_user = as_nobody([base, *packages])
    with closing(Daemon(folder)) as daemon:
        env = daemon.env | {"HOME": str(folder), "PATH": os.defpath, "AGENTD_LIMITS__PROCESSES": "50"}
        env |= {"AGENTD_LIMITS__DISK_RESERVE_MB": str(shutil.disk_usage(folder).total // 2**20)}
        daemon.process = subprocess.Popen([*as_user, python, "-m", "agentd", "run"], env=env, cwd=folder)
        until(lambda: daemon.process.poll() is not None or daemon.healthy())
        user = daemon.home.pid.stat().st_uid
        assert user != 0

        result = daemon.use(
            call("bash", command="id -u; ulimit -u; cat /proc/self/oom_score_adj; python3 -c 'print(42)'")
        )
        assert result.text.split() == [str(user), "50", "1000", "42"]
        assert "\nproxied\n" in daemon.use(call("bash", command="echo proxied", network=True)).text
        filling = "for n in $(seq 100); do head -c 2M /dev/zero >> big.log; sleep 0.01; done"
        assert "filling the disk" in daemon.use(call("bash", command=filling)).text

        source = source_of("greet", "ctx.notify(f'Hello from user {os.getuid()}')")
        daemon.use(call("write", path="functions/greet.py", content=source), "main")
        assert daemon.cli("functions", "run", "greet").returncode == 0
        daemon.heard("main", f"Hello from user {user}")
        assert daemon.cli("stop").returncode == 0
