"""The home folders of commands, where installed packages last.

Any command can plant code in one, so it is mounted only for ordinary commands, and the daemon runs nothing from it.
"""

import hashlib
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from agentd.storage.files import read_text, write_atomically
from agentd.storage.home import Home

HOME = "/run/home"  # inside the sandbox, where no opened folder can be
# Where pip, npm, uv, pipx, cargo and go put what they install.
PACKAGE_PATTERNS = (".local/lib/*/site-packages/*.dist-info", ".local/lib/node_modules/*", ".*/bin/*", "go/bin/*")


def variables(path: str) -> dict[str, str]:
    return {
        "HOME": HOME,
        "PATH": f"{HOME}/.local/bin:{path}:{HOME}/.cargo/bin:{HOME}/go/bin",
        "PIP_BREAK_SYSTEM_PACKAGES": "1",  # the system's are read-only, so pip installs into the home folder
        "PIP_ROOT_USER_ACTION": "ignore",
        "NPM_CONFIG_PREFIX": f"{HOME}/.local",
        "NODE_PATH": f"{HOME}/.local/lib/node_modules",
    }


def _run(*command: str | Path, timeout: float | None = None) -> bytes:
    return subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, timeout=timeout, check=False).stdout


class Homes:
    def __init__(self, home: Home) -> None:
        self.folder = home.local / "sandbox/homes"
        self._last_size = home.local / "sandbox/size"

    def of(self, group: str | None) -> Path:
        """The owner's own chats share one, and each group has its own."""
        folder = self.folder / (hashlib.sha256(group.encode()).hexdigest()[:16] if group else "owner")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def packages(self) -> set[Path]:
        """What is installed, in all homes."""
        return {path for pattern in PACKAGE_PATTERNS for path in self.folder.glob(f"*/{pattern}")}

    def size(self, timeout: float | None = None) -> int:
        """In bytes. If measuring takes too long, the last figure."""
        if not self.folder.exists():
            return 0
        last = int(read_text(self._last_size) or 0)
        with suppress(subprocess.TimeoutExpired, IndexError, OSError):
            if (size := int(_run("du", "-sb", self.folder, timeout=timeout).split()[0])) != last:
                write_atomically(self._last_size, str(size))
            return size
        return last

    def clear(self) -> int:
        """Returns the bytes that it freed."""
        size = self.size()
        with suppress(FileNotFoundError):
            self.folder.rename(self.folder.with_name(f"cleared-{os.urandom(4).hex()}"))
        for folder in self.folder.parent.glob("cleared-*"):
            _run("chmod", "-R", "u+rwX", folder)  # Go's are read-only
            shutil.rmtree(folder, ignore_errors=True)
        self._last_size.unlink(missing_ok=True)
        return size
