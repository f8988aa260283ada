"""run_function, and what `write` and `edit` say of a function that they saved."""

import json
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from agentd.durable import Engine
from agentd.errors import UserError
from agentd.loop.feature import TurnHooks
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.sidecar.service import FunctionService
from agentd.sidecar.versions import is_source

WAIT_TIMEOUT = 30  # seconds, for a run that has gone to sleep
MAX_SHOWN = 40


class RunFunction(Arguments):
    """Run a function from functions/ now. Returns its result, steps and printed output."""

    name: str
    input: Any = None


def tools(functions: FunctionService) -> list[Tool[Any]]:
    return [Tool("run_function", RunFunction, partial(run_function, functions), "job", partial(needs, functions))]


def needs(functions: FunctionService, scope: Scope, arguments: RunFunction) -> list[Permission]:
    """A function has the network, so its input may leave the machine."""
    function = functions.store.find(arguments.name)
    if arguments.input in (None, {}):
        return []
    detail = f"Run the function {function.name} with this input:\n{json.dumps(arguments.input, ensure_ascii=False)}"
    return [Permission(kind="standing", subject=function.path, detail=detail)]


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
    parts += ["Steps:", *(f"- {step}" for step in steps)] if steps else []
    parts += ["Output:", report.output] if report.output else []
    return Output("\n".join(parts), error=report.status in ("failed", "cancelled"), outside=report.outside)


class DeployOnSave(TurnHooks):
    def __init__(self, functions: FunctionService) -> None:
        self.functions = functions

    def after_save(self, context: ToolContext, path: Path) -> str | None:
        folder, catalog = self.functions.versions.folder, self.functions.catalog
        if not path.is_relative_to(folder) or not is_source(path.name):
            return None
        if path.parent != folder:
            return "It was not deployed: only the files directly in functions/ are."
        files = self.functions.deployer.sync([path.name], again=True, cause=context.ctx.run)
        if context.scope.role != "repair":
            catalog.adopt(context.ctx.tx, path.name, context.scope.chat, context.scope.route)
        files.sort(key=self._is_deployed)  # errors first
        reports = [catalog.describe(file) for file in files[:MAX_SHOWN]]
        if len(files) > MAX_SHOWN:
            reports.append(f"[and {len(files) - MAX_SHOWN} more]")
        return "\n".join(reports) or "No function uses this helper yet."

    def _is_deployed(self, file: str) -> bool:
        source = self.functions.store.source(file)
        return bool(source and not source.error)
