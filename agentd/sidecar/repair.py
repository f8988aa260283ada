"""The agent's attempt to fix a function that failed."""

import json

from agentd.durable import Context
from agentd.llm.entries import UserEntry
from agentd.loop.agent import Agent
from agentd.loop.models import Button
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.sidecar import failures
from agentd.sidecar.models import Error, Function, RepairInput
from agentd.sidecar.reach import job_of
from agentd.sidecar.service import FunctionService

MAX_REPAIRS = 3  # in a row, before the function is paused
REPAIR_TOOLS = ("read", "edit", "write", "grep")


def repair(functions: FunctionService, agent: Agent, ctx: Context, input: RepairInput) -> str | None:
    """The fix is an ordinary edit: an untrusted one asks the owner, unless the function is free."""
    catalog, store = functions.catalog, functions.store
    function, error, outside = input.function, input.error, input.outside
    name = function.name
    outside = outside or functions.reach.trust(functions.versions.load(function.version)).untrusted

    def begin() -> tuple[Scope, str, int] | None:
        status, source = store.status(name), store.source(function.file)
        if not source or source.version != function.version:  # it has been edited since
            return None
        if status.repairs >= MAX_REPAIRS:
            failures.give_up(catalog, ctx, function, f"{status.repairs} repairs did not fix it", error, outside)
            return None
        store.update_status(ctx.tx, name, repairs=status.repairs + 1)
        chat = status.chat or catalog.chats.default()
        scope = Scope(chat=chat, conversation=chat, route=status.route, role="repair", function=name)
        scope = scope.but(private=False, tools=REPAIR_TOOLS, exposed=outside, job=job_of(name))
        return scope, _request(functions, function, error, input.run, outside), status.repairs + 1

    def close(outcome: Outcome, repairs: int) -> None:
        # Deploying the fix has reset the count.
        store.update_status(ctx.tx, name, repairs=repairs)
        if store.get(name) != function and {"edit", "write"} & set(outcome.used):
            lead = f"The function {name} failed with {error.type}, and I repaired it."
            lead += f" `agentd functions rollback {name}` undoes that."
            buttons = [Button(label="Undo", command=f"/functions rollback {name}")]
        else:
            lead = f"The function {name} failed with {error.type}, and I changed nothing."
            buttons = []
        catalog.notify(ctx.tx, name, f"{lead}\n{clip(outcome.text, 1500)}".strip(), outside or outcome.exposed, buttons)

    begun = ctx.step("begin", begin)
    if not begun:
        return None
    scope, request, repairs = begun
    outcome = agent.task(ctx, Scope.model_validate(scope), request)
    ctx.step("tell", close, outcome, repairs)
    return clip(outcome.text, 2000)


def _request(functions: FunctionService, function: Function, error: Error, id: str, outside: bool) -> str:
    evidence = error.text
    if run := functions.engine.get(id):
        report, steps = functions.report(run), "\n".join(functions.steps(id)[-30:])
        evidence += f"\n\nTrigger: {report.trigger}\nInput: {clip(json.dumps(report.input), 3000)}"
        evidence += f"\nSteps:\n{steps}\nOutput:\n{clip(report.output, 3000)}"
    sources = functions.versions.load(function.version).sources
    files = (f"functions/{file}:\n```python\n{clip(source, 40_000)}\n```" for file, source in sources.items())
    evidence = UserEntry(text=evidence, origin="outside" if outside else "system").shown
    return "\n\n".join([f"Repair the function {function.name}. A run failed:", evidence, *files])
