"""A sandbox with none of the owner's files, for a program of agentd's own that handles strangers' content."""

import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from agentd.errors import UserError
from agentd.safety.boundary import Boundary
from agentd.safety.sandbox import bwrap_args, launch
from agentd.safety.sandbox.process import Process
from agentd.safety.sandbox.proxy import Proxy
from agentd.safety.sandbox.service import LAUNCH, Sandbox


@contextmanager
def start_bare(
    sandbox: Sandbox,
    command: Sequence[str],
    is_granted: Callable[[str], bool],
    stderr: IO[bytes],
    files: Mapping[Path, Path],
) -> Iterator[Process]:
    """Its standard input and output are pipes, and it reaches the public hosts that `is_granted` accepts.

    `files` maps a place inside the sandbox to the file that is shown there.
    """
    if fault := 'The settings have `sandbox = "off"`.' if sandbox.is_off else sandbox.fault():
        raise UserError(f"This runs only in the sandbox. {fault}")
    policy = sandbox.policy
    home, usual = policy.home, Boundary.around(policy.home)
    rights = {path: right for path, right in usual.rights.items() if path not in (home.workspace, home.outputs)}
    boundary, max_file_size = replace(usual, cwd=Path("/"), rights=rights), sandbox.watchdog.max_file_size([home.local])
    environment = {
        "PATH": ":".join(bwrap_args.SYSTEM_PATH),
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "TZ": policy.settings.timezone,
        "http_proxy": f"http://127.0.0.1:{launch.PORT}",
    }
    mounts = [word for place, file in files.items() for word in ("--ro-bind", str(file), str(place))]
    with Proxy(policy.network, is_granted) as proxy:
        channel = proxy.sandbox_end.fileno()
        process = Process(
            sandbox.options(boundary)
            + mounts
            + sandbox.entry([*LAUNCH, str(channel), str(launch.PORT), *command], max_file_size),
            executable=bwrap_args.executable(),
            env=environment,
            pass_fds=[channel],
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        process.proxy = proxy
        with sandbox.watching(process, []):
            yield process
