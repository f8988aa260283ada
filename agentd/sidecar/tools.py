"""run_function, and what `write` and `edit` say of a function that they saved."""

import json
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from agentd.errors import UserError
from agentd.loop.core import Core
from agentd.loop.scope import Scope
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.access import Permission
from agentd.sidecar.catalog import Catalog
from agentd.sidecar.service import Functions
from agentd.sidecar.versions import is_source

PATIENCE = 30  # seconds, for a run that has gone to sleep
MAX_SHOWN = 40


class RunFunction(Arguments):
    """Run a function from functions/ now. Returns its result, steps and printed output."""

    name: str
    input: Any = None


def functions_of(core: Core) -> Functions:
    return Functions(Catalog(core.engine, core.settings, core.chats), core.sandbox, core.secrets)


def tools(core: Core) -> list[Tool[Any]]:
    return [Tool("run_function", RunFunction, partial(run_function, core), "job", partial(needs, core))]


def needs(core: Core, scope: Scope, arguments: RunFunction) -> list[Permission]:
    """A function has the network, so its input may leave the machine."""
    function = core.part(functions_of).catalog.find(arguments.name)
    if arguments.input in (None, {}):
        return []
    detail = f"Run the function {function.name} with this input:\n{json.dumps(arguments.input, ensure_ascii=False)}"
    return [Permission(kind="standing", subject=function.path, detail=detail)]


def run_function(core: Core, context: ToolContext, arguments: RunFunction) -> Output:
    ctx, functions = context.ctx, core.part(functions_of)

    def start() -> str:
        function = functions.catalog.find(arguments.name)
        outside = context.scope.exposed and arguments.input not in (None, {})
        return functions.catalog.start(ctx.tx, function, "agent", arguments.input, outside, child=True)

    id, began = ctx.step("start", start), ctx.now()
    for look in count():
        if ctx.join(id, ctx.now() + min(2**look, PATIENCE)) or not ctx.step("look", _is_busy, core, id, began):
            break
    return Output.parse(ctx.step("report", _report, functions, id))


def _is_busy(core: Core, id: str, began: float) -> bool:
    """A run is waited for while it or a child computes, but not through a long sleep."""
    if not (run := core.engine.get(id)) or run.finished:
        return False
    due = core.engine.query("ZSCORE", "due", id) or float("inf")
    children = core.engine.members(id)
    return run.status != "waiting" or due < began + PATIENCE or any(_is_busy(core, each.id, began) for each in children)


def _report(functions: Functions, id: str) -> Output:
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


def saved(core: Core, context: ToolContext, path: Path) -> str | None:
    functions = core.part(functions_of)
    if not path.is_relative_to(functions.versions.folder) or not is_source(path.name):
        return None
    if path.parent != functions.versions.folder:
        return "It was not deployed: only the files directly in functions/ are."
    files = functions.deployer.sync([path.name], again=True, cause=context.ctx.run)
    if context.scope.role != "repair":
        functions.catalog.adopt(context.ctx.tx, path.name, context.scope.chat, context.scope.route)
    # What went wrong comes first.
    reports = sorted(map(functions.catalog.describe, files), key=lambda report: not report.startswith("functions/"))
    more = [f"[and {len(reports) - MAX_SHOWN} more]"] * (len(reports) > MAX_SHOWN)
    return "\n".join(reports[:MAX_SHOWN] + more) or "No function uses this helper yet."
