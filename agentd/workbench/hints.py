"""What the model is told besides a command's output: why it failed, and where a repository keeps its instructions."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from agentd.loop.scope import Scope
from agentd.safety.policy import Policy

INSTRUCTIONS = "AGENTS.md"
NO_ROUTE = re.compile(
    r"Could not resolve host|failure in name resolution|Network is unreachable|EAI_AGAIN|ENETUNREACH|UnknownHost",
    re.IGNORECASE,
)
NO_SERVER = re.compile(r"Connection refused|ECONNREFUSED|(Failed to|Couldn't) connect to (localhost|127\.|server)")
READ_ONLY = (
    "[Functions, skills, memory, and folders such as .vscode are read-only to this command. Use `write` or `edit`.]"
)
BUSY = "[A folder that holds .vscode or the like is moved or deleted by a plain `mv` or `rm`, while no other job runs.]"
MISSING = "No such file or directory"
CLOSED_FOLDER = "[{folder} is not open to you. If it is a folder of the owner's, ask them for `/allow {folder}`.]"
OFFLINE = "[This command had no network. Run it with network=true.]"
AROUND_PROXY = (
    "[The only way out is the HTTP proxy in $https_proxy, which this program did not use. For another protocol, the "
    "owner can send /allow direct command:PROGRAM.]"
)
OWN_LOCALHOST = (
    "[localhost is this conversation's own. Start a server there with background=true, and wait until it listens. "
    "For one on the owner's machine, they list its host:port in `allow_private`, and you set network=true.]"
)


def for_failure(output: str, network: bool) -> list[str]:
    found = {
        READ_ONLY: "Read-only file system" in output,
        BUSY: "Device or resource busy" in output,
        AROUND_PROXY if network else OFFLINE: NO_ROUTE.search(output),
        OWN_LOCALHOST: NO_SERVER.search(output),
    }
    return [hint for hint, applies in found.items() if applies]


def instructions_in(folders: Iterable[Path]) -> list[Path]:
    return [folder / INSTRUCTIONS for folder in dict.fromkeys(folders) if os.path.lexists(folder / INSTRUCTIONS)]


def instructions_section(policy: Policy, scope: Scope) -> str:
    """Only the paths: a repository's own words are untrusted."""
    files = instructions_in([*filter(None, [scope.folder]), *policy.folders()])
    return "\n".join(f"Read {file} before you work in its folder." for file in files)
