"""Installs one of agentd's optional extras on first need, so that the default install stays small.

It goes into agentd's own environment. Where that is read-only, as under the system's systemd unit, it goes into a
folder of the home, which the agent cannot reach.
"""

import hashlib
import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from importlib import metadata
from pathlib import Path

from agentd.errors import UserError
from agentd.storage.home import STARTER, Home

INSTALL_TIMEOUT = 900
PINS = STARTER / "constraints.txt"
ENVIRONMENT_ONLY = ("browser", "voice")  # their processes look nowhere else


def requirements(extra: str) -> list[str]:
    """As pyproject.toml lists them."""
    listed = (line.partition(";") for line in metadata.requires("agentd") or ())
    return [requirement.strip() for requirement, _, marker in listed if re.search(rf"extra == .{extra}.$", marker)]


def folder() -> Path:
    """In the home. An upgrade that changes the pins or Python starts a new one."""
    return Home.find().local / "extras" / _version()


def activate() -> None:
    """Let this process import from that folder."""
    if (found := folder()).is_dir() and str(found) not in sys.path:
        sys.path.append(str(found))


def is_installed(extra: str) -> bool:
    activate()
    names = (re.split(r"[^\w.-]", requirement)[0] for requirement in requirements(extra))
    return all(any(metadata.distributions(name=name)) for name in names)


def ensure(extra: str) -> None:
    """Install it, unless it is there. uv locks the destination against other callers."""
    if is_installed(extra):
        return
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--compile-bytecode"]
    command += ["--tls-ca-store", "system"]  # uv's own roots lack the authority of a company's proxy or mirror
    command += ["--python", sys.executable, *_destination(extra), "--constraints", str(PINS), *requirements(extra)]
    try:
        # Not from the caller's folder, where the agent may have left a uv.toml that names another index.
        subprocess.run(command, cwd=sys.prefix, capture_output=True, text=True, timeout=INSTALL_TIMEOUT, check=True)
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.split())[-300:]
        raise UserError(f"Could not install agentd's `{extra}` extra ({cause}). {_by_hand(extra)}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"Installing agentd's `{extra}` extra took too long. {_by_hand(extra)}") from None
    activate()
    importlib.invalidate_caches()


def _destination(extra: str) -> list[str]:
    """uv's options for it."""
    if os.access(sysconfig.get_path("purelib"), os.W_OK):
        return []
    if extra in ENVIRONMENT_ONLY:
        raise UserError(f"agentd's `{extra}` extra is missing, and {sys.prefix} is read-only here. {_by_hand(extra)}")
    target = folder()
    for outdated in set(target.parent.glob("*")) - {target}:
        shutil.rmtree(outdated, ignore_errors=True)
    return ["--target", str(target), "--no-cache"]  # the cache's folder is read-only too


@cache
def _version() -> str:
    return f"{sys.implementation.cache_tag}-{hashlib.sha256(PINS.read_bytes()).hexdigest()[:8]}"


def _by_hand(extra: str) -> str:
    return f"Run `agentd install {extra}` in a terminal."
