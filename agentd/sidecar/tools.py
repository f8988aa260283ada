"""run_function."""

import json
from functools import partial
from itertools import count
from typing import Any

from agentd.durable import Engine
from agentd.errors import UserError
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.sidecar.fetch import copies_read
from agentd.sidecar.service import FunctionService

WAIT_TIMEOUT = 30  # seconds, for a run that has gone to sleep
MAX_SHOWN = 40


class RunFunction(Arguments):
    """Run a function from functions/ now."""

    name: str
    input: Any = None


def tools(functions: FunctionService) -> list[Tool[Any]]:
    return [Tool("run_function", RunFunction, partial(run_function, functions), "job", partial(needs, functions))]


def needs(functions: FunctionService, scope: Scope, arguments: RunFunction) -> list[Permission]:
    """Input may leave by the function's ways out. The owner agreed to that for what an untrusted call saved."""
    function = functions.store.find(arguments.name)
    if arguments.input in (None, {}) or functions.reach.trust(functions.versions.load(function.version)).untrusted:
        return []
    detail = f"Run the function {function.name} with this input:\n{json.dumps(arguments.input, ensure_ascii=False)}"
    return [Permission(kind="tool", subject=f"{function.name}()", detail=detail)]


def run_function(functions: FunctionService, context: ToolContext, arguments: RunFunction) -> Output:
    ctx = context.ctx

    def start() -> str:
        function = functions.store.find(arguments.name)
        outside = context.scope.exposed and arguments.input not in (None, {})
        return functions.catalog.start(ctx.tx, function, "agent", arguments.input, outside, child=True)

    id, began = ctx.step("start", start), ctx.now()
    for look in count():
        if ctx.join(id, ctx.now() + min(2**look, WAIT_TIMEOUT)) or not ctx.step(
            "look", _is_busy, ctx.engine, id, began
        ):
            break
    return Output.parse(ctx.step("report", _report, functions, id))


def _is_busy(engine: Engine, id: str, began: float) -> bool:
    """A run is waited for while it or a child computes, but not through a long sleep."""
    run = engine.get(id)
    if not run or run.finished:
        return False
    due = engine.due(id) or float("inf")
    children = engine.members(id)
    return (
        run.status != "waiting"
        or due < began + WAIT_TIMEOUT
        or any(_is_busy(engine, each.id, began) for each in children)
    )


def _report(functions: FunctionService, id: str) -> Output:
    if not (run := functions.engine.get(id)):
        raise UserError(f"Run {id} is no longer on record.")
    report, steps = functions.report(run), functions.steps(id)
    if report.status == "completed":
        parts = [f"Run {id} completed. Result: {json.dumps(report.result, ensure_ascii=False)}"]
    elif run.finished:
        parts = [f"Run {id} {'failed' if report.status == 'failed' else 'was cancelled'}. {report.error or ''}"]
    else:
        parts = [f"Run {id} is asleep or waiting, and goes on by itself."]
    if len(steps) > MAX_SHOWN:
        steps = [f"[{len(steps) - MAX_SHOWN} earlier steps]", *steps[-MAX_SHOWN:]]
    parts += [f"It was not allowed to connect to {', '.join(report.refused)}."] if report.refused else []
    if copies := copies_read(functions.engine, id):
        parts.append(f"It read a copy of {', '.join(copies)}, up to an hour old. `web_fetch` shows what is there now.")
    parts += ["Steps:", *(f"- {step}" for step in steps)] if steps else []
    parts += ["Output:", report.output] if report.output else []
    return Output("\n".join(parts), error=report.status in ("failed", "cancelled"), outside=report.outside)
