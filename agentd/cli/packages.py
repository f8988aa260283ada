"""Installs system packages. The scripts run it as `python -m agentd.cli.packages NAME…`, with no library installed."""

import os
import shlex
import shutil
import subprocess
import sys

from agentd.errors import UserError

# Packages go by their Debian names. One counts as installed if its program, by default of the same name, is on PATH.
PROGRAMS = {"redis-server": ["redis-server", "valkey-server"], "bubblewrap": ["bwrap"], "nodejs": ["node"]}
OUTSIDE_DEBIAN = {"redis-server": "redis"}
MANAGERS = {
    "apt-get": ["install", "-y", "-qq", "--no-install-recommends"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--needed", "--noconfirm"],
    "zypper": ["--non-interactive", "install"],
    "apk": ["add"],
}


def install(*packages: str) -> None:
    """Install those that are missing."""
    missing = [name for name in packages if not any(map(shutil.which, PROGRAMS.get(name, [name])))]
    if not missing:
        return
    names = " and ".join(missing)
    manager = next(filter(shutil.which, MANAGERS), None)
    if not manager:
        raise UserError(f"agentd needs {names}, and knows no package manager here. Install that, then try again.")
    print(f"Installing {names}.", file=sys.stderr)
    if manager == "apt-get":
        # A new machine has no package lists. One broken source fails the update but seldom the install.
        as_root("apt-get", "update", "-qq")
    else:
        missing = [OUTSIDE_DEBIAN.get(name, name) for name in missing]
    command = [manager, *MANAGERS[manager], *missing]
    if not as_root(*command):
        raise UserError(f"Could not install {names}. Run `{shlex.join(command)}` as root, then try again.")


def as_root(*command: str) -> bool:
    """Show a command, run it as root, and tell whether it worked. Without a terminal, sudo asks for no password."""
    if os.geteuid() != 0:
        if not shutil.which("sudo"):
            return False
        command = ("sudo", *command) if sys.stderr.isatty() else ("sudo", "-n", *command)
    print(f"  $ {shlex.join(command)}", file=sys.stderr, flush=True)
    # Standard input may hold the user's message, and standard output is kept for the reply.
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode == 0


if __name__ == "__main__":
    try:
        install(*sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
