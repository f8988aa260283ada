"""Third-party packages from a PEP 723 header, installed once on each machine, inside the sandbox."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from agentd.errors import UserError
from agentd.safety.access import Access
from agentd.safety.sandbox import PYTHON, Sandbox, indexes
from agentd.sidecar.models import digest
from agentd.sidecar.versions import Version
from agentd.storage.home import Home

HEADER = re.compile(r"(?m)^# /// script *\n((?:#(?: .*)?\n)*?)# /// *$")
INSTALL_TIMEOUT = 600
INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")


class NotInstalled(UserError):
    pass


def requirements(version: Version) -> list[str]:
    wanted = set()
    for name, source in version.sources.items():
        if header := HEADER.search(source):
            try:
                listed = tomllib.loads(re.sub(r"(?m)^# ?", "", header[1])).get("dependencies", [])
            except tomllib.TOMLDecodeError as error:
                raise UserError(f"The `# /// script` header of {name} is not valid TOML: {error}.") from None
            if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
                raise UserError(f'`dependencies` in the header of {name} must be a list such as ["httpx"].')
            wanted |= set(listed)
    return sorted(wanted)


def provide(sandbox: Sandbox, access: Access, version: Version, approved: bool) -> Path | None:
    """The folder that holds the version's packages, if it has any."""
    if not (wanted := requirements(version)):
        return None
    folder = folder_of(sandbox.policy.home, wanted)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
                _install(sandbox, access, wanted, Path(draft), approved)
                Path(draft, "packages").rename(folder)
        os.utime(folder)  # so that no sweep takes it before its version is stored
    return folder


def folder_of(home: Home, wanted: list[str]) -> Path:
    return home.local / "packages" / digest([wanted, sys.version_info[:2]])


def sweep(home: Home, needed: Iterable[list[str]], before: float) -> None:
    """Delete the other sets of packages, and what a killed installation left, if last used before that time."""
    for folder in set(home.local.glob("packages/*/")) - {folder_of(home, wanted) for wanted in needed}:
        lock = folder.with_suffix(".lock")
        with suppress(Timeout, FileNotFoundError), FileLock(lock, timeout=0):
            if folder.stat().st_mtime < before:
                # Renamed first, so that a kill cannot leave half a set under a name that looks installed.
                shutil.rmtree(folder.rename(folder.with_suffix(".swept")))
                lock.unlink()


def _install(sandbox: Sandbox, access: Access, wanted: list[str], draft: Path, approved: bool) -> None:
    uv, config = indexes.uv_program(), draft / "uv.toml"
    config.write_text(indexes.configured().files[indexes.UV_CONFIG])
    # No configuration from the workspace, and no cache that one package's build could spoil for another's.
    command = [uv, "pip", "install", "--quiet", "--config-file", str(config), "--system-certs", "--compile-bytecode"]
    command += ["--python", PYTHON, "--cache-dir", f"{draft}/cache", "--target", f"{draft}/packages"]
    # These may hold a password. They are needed only with no sandbox, where uv reads the index itself.
    names = INDEX_VARIABLES if sandbox.is_off or sandbox.fault() else ()
    env = {name: os.environ[name] for name in names if name in os.environ}
    with sandbox.start(
        [*command, "--", *wanted],
        access,
        network=True,
        installs=True,
        approved=approved,
        mounts={draft: True},
        env=env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            stderr = process.communicate(timeout=INSTALL_TIMEOUT)[1].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            raise NotInstalled(f"Installing {', '.join(wanted)} took longer than {INSTALL_TIMEOUT} s.") from None
        if process.stop_reason:
            raise NotInstalled(f"Installing {', '.join(wanted)} was stopped because {process.stop_reason}")
        if process.returncode:
            raise NotInstalled(f"Installing {', '.join(wanted)} failed:\n{stderr[-2000:]}")
