"""The main job as most owners run it: not as root, and with Python behind a symlink, as uv installs it."""

import shutil
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from agentd.safety.sandbox import fault
from tests.support.harness import Daemon, unique
from tests.support.scripted.model import call
from tests.support.unprivileged import BASE, CHECKOUT, as_user, do_main_job, start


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


@pytest.mark.skipif(bool(fault()), reason="bubblewrap does not work here")
def test_a_turn_a_command_and_a_function_work_for_an_ordinary_user(folder):
    packages = [CHECKOUT, Path(sysconfig.get_path("purelib"))]
    command = [*as_user(folder, [BASE, *packages]), install_behind_symlink(folder, BASE, packages), "-m", "agentd"]
    with closing(Daemon(folder)) as daemon:
        reserve = str(shutil.disk_usage(folder).total // 2**20)
        user = start(daemon, command, AGENTD_LIMITS__PROCESSES="50", AGENTD_LIMITS__DISK_RESERVE_MB=reserve)
        do_main_job(daemon, user)
        limits = call("bash", command="ulimit -u; cat /proc/self/oom_score_adj; grep -c 'std[i]n' /proc/1/cmdline; :")
        daemon.model.script(marker := unique(), limits, limits, "done")
        daemon.ask(marker, marker)
        # The second command runs in a spare sandbox, which reads it from its input.
        results = [request.results[-1].text for request in daemon.model.seen(marker)[1:]]
        assert results == ["50\n1000\n0\n", "50\n1000\n1\n"]
        filling = "for n in $(seq 100); do head -c 2M /dev/zero >> big.log; sleep 0.01; done"
        assert "filling the disk" in daemon.use(call("bash", command=filling)).text
        assert daemon.cli("stop").returncode == 0
