"""bash."""

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydantic import Field

from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.acting import MAX_RESULT_LENGTH
from agentd.loop.core import Core
from agentd.loop.outputs import clip
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety import commands
from agentd.safety.access import Access, Permission
from agentd.safety.approvals import Refused
from agentd.storage.files import write_atomically

FOREGROUND_SECONDS, BACKGROUND_SECONDS = 120, 86400
MAX_OUTPUT = 20_000_000  # bytes
MAX_OUTPUT_LENGTH = MAX_RESULT_LENGTH - 1000
MAX_RUNS = 5  # of one command, as it comes upon further hosts
GUARDED = "[Near outside text, a command cannot change functions, skills or memory. Use `write` or `edit`.]"


class Bash(Arguments):
    """Run a shell command in the sandbox. Only files in the open folders outlast it."""

    command: str
    timeout: float | None = Field(None, description=f"Seconds; {FOREGROUND_SECONDS} by default")
    network: bool = Field(False, description="Set it if the command needs the internet")
    background: bool = Field(False, description="Return a job id at once, and be woken at its end")


@dataclass(frozen=True)
class Finished:
    code: int | None  # None if it ran out of time
    output: str  # the head and the tail, if it is long
    path: Path | None  # of all the output, if it is long
    outside: bool = False  # it used the network, or named a file that came from outside
    refused: Sequence[str] = ()  # the hosts that it could not reach for want of a grant


def tools(core: Core) -> list[Tool[Any]]:
    return [Tool("bash", Bash, partial(bash, core), "job", partial(needs, core))]


def needs(core: Core, scope: Scope, arguments: Bash) -> list[Permission]:
    """The hosts that a command spells out are asked about before it starts, so that it runs only once."""
    command = arguments.command
    found = core.sandbox.permissions(scope, "bash", command)
    if found or not arguments.network:
        return found
    if (holder := _holder(command)) and (core.secrets.granted(holder) or core.sandbox.is_direct(holder)):
        rights = [*core.secrets.granted(holder), *(["direct network access"] if core.sandbox.is_direct(holder) else [])]
        found.append(Permission(kind="tool", subject=f"{holder} with {', '.join(rights)}", detail=command))
    for address in commands.addresses(command):
        if not address.is_plainly_private or core.policy.network.is_listed(address):
            found.append(Permission(kind="host", subject=str(address), detail=command))
    return list(dict.fromkeys(found))


def bash(core: Core, context: ToolContext, arguments: Bash) -> Output:
    seconds = arguments.timeout or (BACKGROUND_SECONDS if arguments.background else FOREGROUND_SECONDS)
    command, approved = arguments.command, list(context.approved)

    def run() -> tuple[Output, Sequence[str]]:
        if any(
            need not in approved for need in core.policy.unmet(context.scope, needs(core, context.scope, arguments))
        ):
            raise UserError("The owner's grants changed before the command began. It was not run.")
        access = context.scope.but(
            hosts=(*context.scope.hosts, *(need.subject for need in approved if need.kind == "host"))
        )
        # While exposed, a command that nobody was asked about gets no secrets.
        holder = _holder(command) if arguments.network or not access.exposed else None
        log = core.home.outputs / f"{context.id}.txt"
        ended = run_command(core, context.ctx, access, command, seconds, arguments.network, log, True, holder)
        status = f"[Stopped after {seconds:g} s]" if ended.code is None else f"[Exit code {ended.code}]"
        if "Read-only file system" in ended.output and (access.exposed or arguments.network or ended.outside):
            status += f"\n{GUARDED}"
        text = ended.output if ended.code == 0 else f"{ended.output}\n{status}".lstrip()
        return Output(text, ended.code != 0, ended.outside, access.exposed, path=ended.path), ended.refused

    outside = False
    for left in reversed(range(MAX_RUNS)):
        stored, refused = context.ctx.step("command", run, effect=True)
        output = Output.parse(stored)
        output = replace(output, outside=(outside := outside or output.outside))
        if not refused or not left:
            break
        detail = f"{command}\n\n# It has run once, and was refused the connection. Approving runs it again in full."
        asked = [Permission(kind="host", subject=host, detail=detail) for host in refused]
        try:
            core.policy.ask(context.ctx, context.scope, asked)
        except Refused as refusal:
            return replace(output, text=f"{output.text}\n[{refusal}]", error=True)
        approved += asked
    return output


def _holder(command: str) -> str | None:
    return (program := commands.program(command)) and f"command:{program}"


def run_command(
    core: Core,
    ctx: Context,
    access: Access,
    command: str,
    seconds: float,
    network: bool,
    log: Path,
    approved: bool = False,
    holder: str | None = None,
) -> Finished:
    """Call it inside a step. The output is in `log` while it runs, and stays there if it is long.

    Output that may be outside text goes under the same name in the folder for that.
    """
    home, boundary, started = core.home, core.policy.boundary(access), time.time()
    named = {path for path in commands.paths(command, boundary.cwd) if boundary.right(path) != "none"}
    reads_outside = any(map(core.policy.is_outside, named))
    # What people sent stays out of sight of a command that does not name it, so that none reads it unnoticed.
    mounts: dict[Path, bool | None] = {home.outside: False}
    if not (reads_outside or access.exposed):
        mounts = {home.inbox: None} if home.inbox.is_dir() and not home.inbox.is_symlink() else {}
    live = home.outside / log.name if network or reads_outside or access.exposed else log
    secrets = core.secrets.granted(holder) if holder else {}
    sandboxed = core.sandbox.start(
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
    # A log is redacted only at the end, so that of a command with secrets has no name until then.
    with tempfile.TemporaryFile(buffering=0, dir=home.local) if secrets else live.open("w+b", buffering=0) as file:
        try:
            with core.features.changing(ctx, None), sandboxed as process, ctx.interruptible(process.kill):
                code = _follow(process, file, time.monotonic() + seconds)
        finally:
            live.unlink(missing_ok=True)
        file.seek(0)
        output = file.read().decode(errors="replace")
    if reads_outside:  # what it made of such a file is no better
        core.policy.downloads.mark(access, started, time.time())
    denials = process.proxy.denials if process.proxy else []
    output = core.secrets.redact(output + "".join(f"\n[{denial}]" for denial in denials if denial not in output))
    if process.stop_reason:
        output += f"\n[The command was stopped because {process.stop_reason}]"
    outside = reads_outside or process.used_network
    if len(output) <= MAX_OUTPUT_LENGTH:
        return Finished(code, output, None, outside, process.refused)
    write_atomically(path := live if outside or access.exposed else log, output)
    return Finished(code, clip(output, MAX_OUTPUT_LENGTH, path), path, outside, process.refused)


def _follow(process: "subprocess.Popen[bytes]", file: IO[bytes], deadline: float) -> int | None:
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
            if file.tell() < MAX_OUTPUT:
                file.write(chunk)
            else:
                overflow = (overflow + chunk)[-MAX_RESULT_LENGTH:]
    except subprocess.TimeoutExpired:
        pass
    finally:
        if overflow:
            file.write(f"\n[… output beyond {MAX_OUTPUT // 10**6} MB was dropped …]\n".encode() + overflow)
    return None
