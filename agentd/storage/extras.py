"""Installs one of agentd's optional extras on first need, so that the default install stays small."""

import importlib
import os
import re
import subprocess
import sys
import sysconfig
from importlib import metadata

from agentd.errors import UserError
from agentd.storage.home import STARTER

INSTALL_TIMEOUT = 900
PINS = STARTER / "constraints.txt"


def requirements(extra: str) -> list[str]:
    """As pyproject.toml lists them."""
    listed = (line.partition(";") for line in metadata.requires("agentd") or ())
    return [requirement.strip() for requirement, _, marker in listed if re.search(rf"extra == .{extra}.$", marker)]


def is_installed(extra: str) -> bool:
    names = (re.split(r"[^\w.-]", requirement)[0] for requirement in requirements(extra))
    return all(any(metadata.distributions(name=name)) for name in names)


def ensure(extra: str) -> None:
    """Install it into agentd's own environment, unless it is there. uv locks the environment against other callers."""
    if is_installed(extra):
        return
    if not os.access(sysconfig.get_path("purelib"), os.W_OK):
        raise UserError(f"agentd's `{extra}` extra is missing, and {sys.prefix} is read-only here. {_by_hand(extra)}")
    command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "--python",
        sys.executable,
    ]
    command += ["--constraints", str(PINS), *requirements(extra)]
    try:
        # Not from the caller's folder, where the agent may have left a uv.toml that names another index.
        subprocess.run(command, cwd=sys.prefix, capture_output=True, text=True, timeout=INSTALL_TIMEOUT, check=True)
    except subprocess.CalledProcessError as error:
        cause = " ".join(error.stderr.split())[-300:]
        raise UserError(f"Could not install agentd's `{extra}` extra ({cause}). {_by_hand(extra)}") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"Installing agentd's `{extra}` extra took too long. {_by_hand(extra)}") from None
    importlib.invalidate_caches()


def _by_hand(extra: str) -> str:
    return f"Run `agentd install {extra}` in a terminal."
