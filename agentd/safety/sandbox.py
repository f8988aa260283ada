"""Starts every process that the model wrote or chose."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentd.errors import Problem
from agentd.safety.access import Access
from agentd.safety.boundary import STANDING, Boundary

if TYPE_CHECKING:
    from agentd.safety.policy import Policy

ISOLATION = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt")
# Only these parts of /etc: the rest holds passwords, keys and the environment of services.
ETC = "alternatives ca-certificates fonts group hosts ld.so.cache localtime nsswitch.conf os-release passwd pki"
ETC += " protocols resolv.conf services ssl/certs ssl/openssl.cnf timezone"


def fault() -> str | None:
    """Why no sandbox works on this machine, with the fix."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. `agentd setup` installs it."
    trial = subprocess.run(["bwrap", *ISOLATION, *_system(), "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        return (
            f"The sandbox cannot start ({trial.stderr.strip()}). On Ubuntu 24.04, `agentd setup` adds the AppArmor"
            ' profile that it needs. Or set `sandbox = "off"` in config.toml, to run commands unprotected.'
        )
    return None


class Sandbox:
    def __init__(self, policy: "Policy") -> None:
        self.policy = policy
        self._works = False

    def fault(self) -> str | None:
        if self.policy.settings.sandbox == "off" or self._works:
            return None
        found = fault()
        self._works = not found
        return found

    @contextmanager
    def start(
        self,
        command: Sequence[str],
        access: Access,
        *,
        network: bool = False,
        guard_standing: bool = False,
        mounts: Mapping[Path, bool] | None = None,
        env: Mapping[str, str] | None = None,
        **streams: Any,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """Run a command, and end its whole process tree when the block ends.

        `mounts` are further folders, each with whether it is writable. `streams` go to `Popen`.
        """
        if problem := self.fault():
            raise Problem(problem)
        boundary = self.policy.boundary(access)
        if self.policy.settings.sandbox == "on":
            walls = self._walls(boundary, guard_standing or access.exposed, mounts or {})
            command = ["bwrap", *ISOLATION, *(["--share-net"] if network else []), *walls, "--", *command]
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": "/tmp",
            "LANG": "C.UTF-8",
            "TZ": self.policy.settings.timezone,
            **(env or {}),
        }
        streams = {"stdin": subprocess.DEVNULL, **streams}
        with subprocess.Popen(command, cwd=boundary.cwd, env=environment, start_new_session=True, **streams) as process:
            try:
                yield process
            finally:
                kill(process)

    def _walls(self, boundary: Boundary, guard_standing: bool, mounts: Mapping[Path, bool]) -> list[str]:
        rights = boundary.rights | {path: "write" if writable else "read" for path, writable in mounts.items()}
        rights[self.policy.home.outside] = "none"
        if guard_standing:
            rights |= {boundary.workspace / name: "read" for name in STANDING}
        walls = _system()
        for path, right in sorted(rights.items()):
            mount = (
                ["--tmpfs"] if right == "none" else ["--bind-try" if right == "write" else "--ro-bind-try", str(path)]
            )
            walls += [*mount, str(path)]
        return [*walls, "--chdir", str(boundary.cwd)]


def kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _system() -> list[str]:
    paths = [*SYSTEM, *(f"/etc/{name}" for name in ETC.split())]
    binds = [word for path in paths for word in ("--ro-bind-try", path, path)]
    return [*binds, "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
