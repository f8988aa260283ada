"""Runs a shell command in the sandbox and collects its output."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from agentd.durable import Context
from agentd.loop.acting import MAX_RESULT_LENGTH
from agentd.loop.feature import Features
from agentd.loop.outputs import clip
from agentd.safety.access import Access, Permission
from agentd.safety.policy import Policy
from agentd.safety.sandbox import Process, Sandbox, Shell
from agentd.safety.sandbox.installs import names_installer
from agentd.safety.secrets import Secrets
from agentd.storage.files import write_atomically
from agentd.workbench import tracked

MAX_OUTPUT_BYTES = 20_000_000
MAX_OUTPUT_LENGTH = MAX_RESULT_LENGTH - 1000


@dataclass(frozen=True)
class CommandResult:
    code: int | None  # None if it ran out of time
    output: str  # the head and the tail, if it is long
    path: Path | None  # where all of the output is, if it is long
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
        writable: Collection[Path] = (),
        shell: Shell | None = None,
        allowed: Collection[Permission] = (),
    ) -> CommandResult:
        """Call it inside a step. Output is untrusted, so it goes to the `outside` folder, under the name of `log`.

        It is there while the command runs, and stays there if it is long.
        """
        home, live_log = self.policy.home, self.policy.home.outside / log.name
        secrets = self.secrets.granted(holder) if holder else {}
        unmet = self.policy.unmet(access, self.features.folder_permissions(access))
        guarded = [Path(each.subject) for each in unmet if each not in allowed]
        read_only = [*guarded, home.outside] if self.policy.is_private(access.chat) else guarded
        sandboxed = self.sandbox.start(
            ["bash", "-c", command],
            access,
            network=network,
            # Nothing that is downloaded may go straight into a standing file.
            installs=not writable and (network or names_installer(command)),
            writable=writable,
            mounts=dict.fromkeys(read_only, False),
            secrets=secrets,
            bound={name: hosts for name in secrets if (hosts := self.secrets.hosts(name))},
            holder=holder,
            approved=approved,
            shell=shell or Shell(),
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
                with self.features.changing(ctx, access, None):
                    with sandboxed as process, ctx.interruptible(process.kill):
                        code = _copy_output(process, file, time.monotonic() + seconds)
                    tracked.hide_absence(self.sandbox, access, process.snapshot.set_aside)
            except BaseException:  # such as /stop, after which no command follows
                self.sandbox.spares.discard(access.chat)
                raise
            finally:
                live_log.unlink(missing_ok=True)
            file.seek(0)
            output = file.read().decode(errors="replace")
        denials = process.proxy.denials if process.proxy else []
        output = self.secrets.redact(output + "".join(f"\n[{denial}]" for denial in denials if denial not in output))
        if guarded and "Read-only file system" in output:
            output += f"\n[Undo cannot cover {', '.join(map(str, guarded))}. Name it in a command to ask the owner.]"
        if process.stop_reason:
            output += f"\n[The command was stopped because {process.stop_reason}]"
        elif code == 128 + signal.SIGXFSZ:
            output += (
                "\n[The command was stopped because a file would have filled the disk (`limits.disk_reserve_mb`).]"
            )
        if remark := process.snapshot.remark():
            output += f"\n{self.secrets.redact(remark)}"
        if len(output) <= MAX_OUTPUT_LENGTH:
            return CommandResult(code, output, None, process.refused)
        write_atomically(live_log, output)
        return CommandResult(code, clip(output, MAX_OUTPUT_LENGTH, live_log), live_log, process.refused)


def _copy_output(process: Process, file: IO[bytes], deadline: float) -> int | None:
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
                return process.wait_promptly(left)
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
