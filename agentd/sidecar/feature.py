"""The sidecar's work, and the repair of a function that failed."""

import json
from functools import partial
from pathlib import Path

from agentd.durable import Context, Handler, untyped
from agentd.llm.entries import UserEntry
from agentd.loop.core import Core
from agentd.loop.feature import Daemon, Feature, PeriodicTask, TurnHooks
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.tools import ToolContext
from agentd.sidecar import asking, failures, sweeping
from agentd.sidecar.models import CONSENT, FAILURE, FUNCTION, LATER, LLM, REPAIR, Error, Function
from agentd.sidecar.running import Running, emit_later
from agentd.sidecar.tools import functions_of, saved, tools

REPAIR_TOOLS = ("read", "edit", "write", "grep")


class DeployOnSave(TurnHooks):
    def __init__(self, core: Core) -> None:
        self.core = core

    def after_save(self, context: ToolContext, path: Path) -> str | None:
        return saved(self.core, context, path)


def feature(core: Core) -> Feature:
    functions = core.part(functions_of)
    running = Running(functions.catalog, functions.versions, functions.children, core.secrets)

    def watch() -> None:
        from agentd.sidecar import watching

        functions.catalog.follow_zone()
        watching.watch(functions.deployer, polling=bool(core.settings.redis_url))

    sweep = partial(sweeping.sweep, functions.catalog, functions.versions)
    daemons = [Daemon("sidecar", watch)]
    if core.settings.redis_url:  # a sidecar on another machine has packages of its own
        daemons.append(Daemon("sidecar", sweep))
    return Feature(
        tools=tools(core),
        runs=[
            Handler(FUNCTION, untyped(running.run), running.aborted),
            Handler(CONSENT, untyped(functions.deployer.seek_consent)),
            Handler(LATER, untyped(emit_later)),
            Handler(LLM, untyped(partial(asking.answer, core.models))),
            Handler(FAILURE, untyped(partial(failures.judge, functions.catalog))),
            Handler(REPAIR, untyped(partial(repair, core))),
        ],
        hooks=DeployOnSave(core),
        daemons=daemons,
        periodic_tasks=[PeriodicTask(86400, sweep)],
        problems=functions.problems,
    )


def repair(core: Core, ctx: Context) -> str | None:
    """The fix is an ordinary edit: it goes live by itself, or, after outside text, once the owner has seen the diff."""
    functions = core.part(functions_of)
    catalog, outside = functions.catalog, ctx.input["outside"]
    function, error = Function.model_validate(ctx.input["function"]), Error.model_validate(ctx.input["error"])
    name = function.name

    def begin() -> tuple[Scope, str, int] | None:
        standing, source = catalog.standing(name), catalog.source(function.file)
        if not source or source.version != function.version:  # someone is at work on it
            return None
        if standing.repairs >= failures.MAX_REPAIRS:
            failures.give_up(catalog, ctx, function, f"{standing.repairs} repairs did not fix it", error, outside)
            return None
        catalog.note(ctx.tx, name, repairs=standing.repairs + 1)
        chat = standing.chat or core.chats.default()
        scope = Scope(chat=chat, conversation=chat, route=standing.route, role="repair", function=name)
        scope = scope.but(private=False, tools=REPAIR_TOOLS, exposed=outside)
        return scope, _request(core, function, error, ctx.input["run"], outside), standing.repairs + 1

    def close(outcome: Outcome, repairs: int) -> None:
        # Deploying the fix has reset the count.
        catalog.note(ctx.tx, name, repairs=repairs)
        if catalog.get(name) != function and {"edit", "write"} & set(outcome.used):
            lead = f"The function {name} failed with {error.type}, and I repaired it."
            lead += f" `agentd functions rollback {name}` undoes that."
        else:
            lead = f"The function {name} failed with {error.type}, and I changed nothing."
        catalog.tell(ctx.tx, name, f"{lead}\n{clip(outcome.text, 1500)}".strip(), outcome.exposed)

    if not (begun := ctx.step("begin", begin)):
        return None
    scope, request, repairs = begun
    outcome = core.agent.task(ctx, Scope.model_validate(scope), request)
    ctx.step("tell", close, outcome, repairs)
    return clip(outcome.text, 2000)


def _request(core: Core, function: Function, error: Error, id: str, outside: bool) -> str:
    functions = core.part(functions_of)
    evidence = error.text
    if run := core.engine.get(id):
        report, steps = functions.report(run), "\n".join(functions.steps(id)[-30:])
        evidence += f"\n\nTrigger: {report.trigger}\nInput: {clip(json.dumps(report.input), 3000)}"
        evidence += f"\nSteps:\n{steps}\nOutput:\n{clip(report.output, 3000)}"
    sources = functions.versions.load(function.version).sources
    files = (f"functions/{file}:\n```python\n{clip(source, 40_000)}\n```" for file, source in sources.items())
    evidence = UserEntry(text=evidence, origin="outside" if outside else "system").shown
    return "\n\n".join([f"Repair the function {function.name}. A run failed:", evidence, *files])
