"""job: look at and stop what runs in the background."""

import os
from functools import partial
from typing import Any

from agentd.durable import Run
from agentd.errors import UserError
from agentd.llm.entries import Call
from agentd.loop.acting import JOB, describe, report_id
from agentd.loop.chats import work_of
from agentd.loop.core import Core
from agentd.loop.scope import in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext

TAIL = 8000  # bytes


class Job(Arguments):
    """List the background jobs, or show the latest output of one, or stop it."""

    id: str | None = None
    stop: bool = False


def tools(core: Core) -> list[Tool[Any]]:
    return [Tool("job", Job, partial(job, core), "keyed", offered=in_chat)]


def running(core: Core, conversation: str) -> list[Run]:
    return [run for run in core.engine.members(work_of(conversation)) if run.kind == JOB.name]


def job(core: Core, context: ToolContext, arguments: Job) -> str | Output:
    jobs = {run.id: run for run in running(core, context.scope.chat)}
    if not arguments.id:
        lines = [f"{id}: {describe(Call.model_validate(run.input['call']), 200)}" for id, run in jobs.items()]
        exposed = any(run.input["scope"]["exposed"] for run in jobs.values())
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
                file.seek(max(file.seek(0, os.SEEK_END) - TAIL, 0))
                tail = file.read(TAIL).decode(errors="replace")
            return Output(f"Still running. Its output so far, all of which is in {log}:\n{tail}", outside=outside)
    return "Still running, with no output so far."
