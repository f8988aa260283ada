"""Runs a shell command in the sandbox and collects its output."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from agentd.durable import Context
from agentd.loop.acting import MAX_RESULT_LENGTH
from agentd.loop.feature import Features
from agentd.loop.outputs import clip
from agentd.safety import commands
from agentd.safety.access import Access
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Sandbox
from agentd.safety.secrets import Secrets
from agentd.storage.files import write_atomically

MAX_OUTPUT_BYTES = 20_000_000
MAX_OUTPUT_LENGTH = MAX_RESULT_LENGTH - 1000


@dataclass(frozen=True)
class CommandResult:
    code: int | None  # None if it ran out of time
    output: str  # the head and the tail, if it is long
    path: Path | None  # where all of the output is, if it is long
    outside: bool = False  # it used the network, or named a file that came from outside
    refused: Sequence[str] = ()  # the hosts that it could not reach without a grant


@dataclass(frozen=True)
class CommandRunner:
    policy: Policy
    sandbox: Sandbox
    secrets: Secrets
    features: Features

    def run(
        self,
        ctx: Context,
        access: Access,
        command: str,
        seconds: float,
        network: bool,
        log: Path,
        approved: bool = False,
        holder: str | None = None,
    ) -> CommandResult:
        """Call it inside a step. The output is in `log` while it runs, and stays there if it is long.

        Output that may be untrusted is written to the `outside` folder instead, under the same name.
        """
        home, boundary, started = self.policy.home, self.policy.boundary(access), time.time()
        named = {path for path in commands.paths(command, boundary.cwd) if boundary.right(path) != "none"}
        reads_outside = any(map(self.policy.is_outside, named))
        # The inbox is hidden from a command that names nothing in it, so that untrusted files are not read unnoticed.
        mounts: dict[Path, bool | None] = {home.outside: False}
        if not (reads_outside or access.exposed):
            mounts = {home.inbox: None} if home.inbox.is_dir() and not home.inbox.is_symlink() else {}
        live_log = home.outside / log.name if network or reads_outside or access.exposed else log
        secrets = self.secrets.granted(holder) if holder else {}
        sandboxed = self.sandbox.start(
            ["bash", "-c", command],
            access,
            network=network,
            protect=reads_outside,
            mounts=mounts,
            env=secrets,
            holder=holder,
            approved=approved,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        # Output is redacted only at the end, so a command with secrets writes to an unnamed file until then.
        with (
            tempfile.TemporaryFile(buffering=0, dir=home.local)
            if secrets
            else live_log.open("w+b", buffering=0) as file
        ):
            try:
                with self.features.changing(ctx, None), sandboxed as process, ctx.interruptible(process.kill):
                    code = _copy_output(process, file, time.monotonic() + seconds)
            finally:
                live_log.unlink(missing_ok=True)
            file.seek(0)
            output = file.read().decode(errors="replace")
        if reads_outside:  # files derived from an untrusted file are untrusted too
            self.policy.downloads.mark(access, started, time.time())
        denials = process.proxy.denials if process.proxy else []
        output = self.secrets.redact(output + "".join(f"\n[{denial}]" for denial in denials if denial not in output))
        if process.stop_reason:
            output += f"\n[The command was stopped because {process.stop_reason}]"
        elif code == 128 + signal.SIGXFSZ:
            output += (
                "\n[The command was stopped because a file would have filled the disk (`limits.disk_reserve_mb`).]"
            )
        outside = reads_outside or process.used_network
        if len(output) <= MAX_OUTPUT_LENGTH:
            return CommandResult(code, output, None, outside, process.refused)
        path = live_log if outside or access.exposed else log
        write_atomically(path, output)
        return CommandResult(code, clip(output, MAX_OUTPUT_LENGTH, path), path, outside, process.refused)


def _copy_output(process: "subprocess.Popen[bytes]", file: IO[bytes], deadline: float) -> int | None:
    """Copy the output until the command ends. Past the limit, only its last part is kept."""
    assert process.stdout
    watched, overflow = select.poll(), b""
    watched.register(process.stdout)
    try:
        while (left := deadline - time.monotonic()) > 0:
            if not watched.poll(min(left, 0.5) * 1000):
                if process.poll() is None:
                    continue
                return process.returncode  # something that it left behind holds the pipe open
            if not (chunk := os.read(process.stdout.fileno(), 65536)):
                return process.wait(left)
            if file.tell() < MAX_OUTPUT_BYTES:
                file.write(chunk)
            else:
                overflow = (overflow + chunk)[-MAX_RESULT_LENGTH:]
    except subprocess.TimeoutExpired:
        pass
    finally:
        if overflow:
            file.write(f"\n[… output beyond {MAX_OUTPUT_BYTES // 10**6} MB was dropped …]\n".encode() + overflow)
    return None
