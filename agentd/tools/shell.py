"""bash."""

import os
import select
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from pydantic import Field

from agentd.app import App
from agentd.durable import Context
from agentd.files import write_atomically
from agentd.loop.acting import LONGEST_RESULT
from agentd.loop.outputs import clip
from agentd.loop.tools import Arguments, Output, Tool, Use
from agentd.safety.access import Access
from agentd.safety.sandbox import kill

FOREGROUND_SECONDS, BACKGROUND_SECONDS = 120, 86400
MOST_OUTPUT = 20_000_000  # bytes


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


def install(app: App) -> None:
    app.tools.add(Tool("bash", Bash, partial(bash, app), "job"))


def bash(app: App, use: Use, arguments: Bash) -> Output:
    seconds = arguments.timeout or (BACKGROUND_SECONDS if arguments.background else FOREGROUND_SECONDS)
    outside = arguments.network

    def run() -> Output:
        log = app.outputs.folder(outside or use.scope.exposed) / f"{use.id}.txt"
        ended = run_command(app, use.ctx, use.scope, arguments.command, seconds, arguments.network, log)
        status = f"[Stopped after {seconds:g} s]" if ended.code is None else f"[Exit code {ended.code}]"
        text = ended.output if ended.code == 0 else f"{ended.output}\n{status}".lstrip()
        return Output(text, error=ended.code != 0, outside=outside, path=ended.path)

    return Output.parse(use.ctx.step("command", run, effect=True))


def run_command(
    app: App, ctx: Context, access: Access, command: str, seconds: float, network: bool, log: Path
) -> Finished:
    """Call it inside a step. The output is in `log` while it runs, and stays there if it is long."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        app.changing(ctx, None),
        app.sandbox.start(["bash", "-c", command], access, network=network, **streams) as process,  # type: ignore[arg-type]
        ctx.interruptible(lambda: kill(process)),
        log.open("w+b", buffering=0) as file,
    ):
        code = _follow(process, file, time.monotonic() + seconds)
    output = app.secrets.redact(log.read_text(encoding="utf-8", errors="replace"))
    if len(output) <= LONGEST_RESULT - 500:
        log.unlink()
        return Finished(code, output, None)
    write_atomically(log, output)
    return Finished(code, clip(output, LONGEST_RESULT - 500, log), log)


def _follow(process: "subprocess.Popen[bytes]", file: BinaryIO, deadline: float) -> int | None:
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
            if file.tell() < MOST_OUTPUT:
                file.write(chunk)
            else:
                overflow = (overflow + chunk)[-LONGEST_RESULT:]
    except subprocess.TimeoutExpired:
        pass
    finally:
        if overflow:
            file.write(f"\n[… output beyond {MOST_OUTPUT // 10**6} MB was dropped …]\n".encode() + overflow)
    return None
