"""The `job` tool, which shows and stops what runs in the background."""

import os
from functools import partial
from typing import Any

from agentd.errors import UserError
from agentd.loop.acting import describe
from agentd.loop.core import Core
from agentd.loop.models import JOB, report_id
from agentd.loop.scope import in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext

TAIL_BYTES = 8000


class Job(Arguments):
    """List background jobs, show one's output, or stop it."""

    id: str | None = None
    stop: bool = False


def tools(core: Core) -> list[Tool[Any]]:
    return [Tool("job", Job, partial(job, core), "keyed", offered=in_chat, trusted=True)]


def job(core: Core, context: ToolContext, arguments: Job) -> str | Output:
    jobs = {run.id: JOB.input_of(run) for run in core.chats.jobs(context.scope.chat)}
    if not arguments.id:
        lines = [f"{id}: {describe(input.call, 200)}" for id, input in jobs.items()]
        exposed = any(input.scope.exposed for input in jobs.values())
        return Output("\n".join(lines) or "No job is running.", exposed=exposed)
    if arguments.id not in jobs:
        raise UserError(f"No job {arguments.id} is running. The result of one that has ended arrives as a message.")
    if arguments.stop:
        context.ctx.tx.cancel(report_id(arguments.id))
        context.ctx.tx.cancel(arguments.id)
        return f"Stopped job {arguments.id}."
    for outside in (False, True):
        if (log := core.outputs.folder(outside) / f"{arguments.id}.txt").exists():
            with log.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
                tail = file.read(TAIL_BYTES).decode(errors="replace")
            text = f"Still running. Its output so far, all of which is in {log}:\n{tail}"
            return Output(text, outside=outside, exposed=True)
    return "Still running, with no output so far."
