"""Keeps git from taking a tracked file that was set aside, such as a fresh clone's `.envrc`, for a deleted one.

Git runs in the sandbox, since the repository's settings are untrusted.
"""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentd.safety.access import Access
from agentd.safety.sandbox import Sandbox

GIT_TIMEOUT = 30
FOR_EACH = 'for file; do cd "${{file%/*}}" && git --literal-pathspecs ls-files -z {} -- "${{file##*/}}" | {}; done'
HIDE = FOR_EACH.format("--deleted", "git update-index -z --skip-worktree --stdin")
SHOW = FOR_EACH.format("", "git update-index -z --no-skip-worktree --stdin")


def hide_absence(sandbox: Sandbox, access: Access, paths: Sequence[Path]) -> None:
    _run(sandbox, access, HIDE, [path for path in paths if ".git" not in path.parts and not path.exists()])


def track_again(sandbox: Sandbox, access: Access, paths: Sequence[Path]) -> None:
    _run(sandbox, access, SHOW, paths)


def _run(sandbox: Sandbox, access: Access, script: str, paths: Sequence[Path]) -> None:
    if paths and not (sandbox.is_off or sandbox.fault()):
        command, quiet = ["bash", "-c", script, "bash", *map(str, paths)], subprocess.DEVNULL
        with sandbox.start(command, access, stdout=quiet, stderr=quiet) as git, suppress(subprocess.TimeoutExpired):
            git.wait(GIT_TIMEOUT)
