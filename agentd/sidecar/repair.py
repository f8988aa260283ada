"""The agent's attempt to fix a function that failed."""

import json

from agentd.durable import Context
from agentd.errors import UserError
from agentd.llm.entries import UserEntry
from agentd.loop.agent import Agent
from agentd.loop.models import Button
from agentd.loop.outputs import clip
from agentd.loop.scope import Outcome, Scope
from agentd.loop.timetables import date_in_words
from agentd.loop.tools import Arguments, Output, Tool, ToolContext
from agentd.safety.quoting import code_block
from agentd.sidecar import failures
from agentd.sidecar.models import REPAIR, TRIAL, Error, FailureInput, Function, RepairInput, Trial
from agentd.sidecar.outline import outline
from agentd.sidecar.reach import job_of
from agentd.sidecar.service import FunctionService
from agentd.sidecar.trial import recorded

MAX_REPAIRS = 3  # in a row, before the function is paused
REPAIR_TOOLS = ("read", "edit", "write", "grep", "trial")
MAX_COPIES, MAX_COPY_LENGTH = 4, 12_000
VERDICTS = {
    "passed": "I repaired it: a trial run on the same input passed.",
    "failed": "I changed it, but a trial run on the same input still fails.",
    "unknown": "I changed it, but only its next run will show whether that helps.",
}
NEEDS_YES = "I am looking for a fix. It will need your OK, since the run read untrusted text."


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
        shape = outline(functions.versions.load(function.version))
        if outside and (shape.why_not_free or not (shape.reads or functions.show(name)["free"])):
            catalog.notify(ctx.tx, name, failures.notice(function, error, NEEDS_YES), outside)
        chat = status.chat or catalog.chats.default()
        scope = Scope(chat=chat, conversation=chat, route=status.route, role="repair", function=name)
        scope = scope.but(private=False, tools=REPAIR_TOOLS, exposed=outside, job=job_of(name))
        return scope, _request(functions, function, error, input.run, outside), status.repairs + 1

    def is_changed(outcome: Outcome) -> bool:
        return store.get(name) != function and bool({"edit", "write"} & set(outcome.used))

    def close(outcome: Outcome, repairs: int, trial: Trial | None) -> None:
        # Deploying the fix has reset the count.
        store.update_status(ctx.tx, name, repairs=repairs)
        verdict, detail, buttons = "I changed nothing, so it may fail again.", clip(outcome.text, 1500), []
        if trial:
            verdict = (
                f"{VERDICTS[trial.status]} To undo that: `/functions rollback {name}`\n{_next_run(functions, name)}"
            )
            buttons = [Button(label="Undo", command=f"/functions rollback {name}")]
            if trial.status == "passed" and function.schedules:  # a scheduled run takes no input
                buttons.append(Button(label="Run it now", command=f"/functions run {name}"))
        if trial and trial.status != "passed":  # in place of the model's words, which may claim a success
            detail = code_block(clip(trial.text, 600))
        is_outside = outside or outcome.exposed or bool(trial and trial.outside)
        catalog.notify(ctx.tx, name, failures.notice(function, error, verdict, detail), is_outside, buttons)

    begun = ctx.step("begin", begin)
    if not begun:
        return None
    scope, request, repairs = begun
    outcome = agent.task(ctx, Scope.model_validate(scope), request)
    trial = _trial(ctx, input) if ctx.step("changed", is_changed, outcome) else None
    ctx.step("tell", close, outcome, repairs, trial)
    return clip(outcome.text, 2000)


def _next_run(functions: FunctionService, name: str) -> str:
    """A trial sends nothing, so whatever the failed run missed is still waiting."""
    catalog, function = functions.catalog, functions.get(name)
    slots = catalog.upcoming(function, 1) if function else []
    when = f" The next run is on {date_in_words(slots[0].timestamp(), catalog.settings.zone)}." if slots else ""
    return f"The failed run is not repeated.{when}"


class RunTrial(Arguments):
    """Run the live version on the input that failed. Nothing is sent, stored or fetched anew."""


def trial_tool() -> Tool[RunTrial]:
    return Tool("trial", RunTrial, _run_trial, "job", offered=lambda scope: False)


def _run_trial(context: ToolContext, arguments: RunTrial) -> Output:
    # A sub-agent's conversation is named after its run.
    if not (run := context.ctx.engine.get(context.scope.conversation.removeprefix("/"))):
        raise UserError("The repair has ended.")
    trial = _trial(context.ctx, REPAIR.input_of(run))
    return Output(f"Trial: {trial.status}.\n{trial.text}", error=trial.status == "failed", outside=trial.outside)


def _trial(ctx: Context, input: RepairInput) -> Trial:
    failure = FailureInput(run=input.run, error=input.error)
    run = ctx.join(ctx.spawn(TRIAL, failure, child=True, subject=input.function.name))
    if not run or run.status != "completed":
        return Trial(status="unknown", text=(run and run.error) or "The trial was stopped.", outside=True)
    trial = TRIAL.result_of(run)
    return trial.model_copy(update={"outside": trial.outside or input.outside})


def _copies(functions: FunctionService, id: str) -> str:
    """What the run's last fetches and steps returned, which is where a changed format shows."""
    steps = recorded(functions.engine, id).items()
    copies = [(name, value) for name, value in steps if name.startswith(("fetch ", "step ", "mcp ")) and value]
    return "".join(
        f"\n\n`{name}` returned:\n{clip(json.dumps(value, ensure_ascii=False), MAX_COPY_LENGTH)}"
        for name, value in copies[-MAX_COPIES:]
    )


def _request(functions: FunctionService, function: Function, error: Error, id: str, outside: bool) -> str:
    evidence = error.text
    if run := functions.engine.get(id):
        report, steps = functions.report(run), "\n".join(functions.steps(id)[-30:])
        evidence += f"\n\nTrigger: {report.trigger}\nInput: {clip(json.dumps(report.input), 3000)}"
        evidence += f"\nSteps:\n{steps}\nOutput:\n{clip(report.output, 3000)}{_copies(functions, id)}"
    sources = functions.versions.load(function.version).sources
    files = (f"functions/{file}:\n```python\n{clip(source, 40_000)}\n```" for file, source in sources.items())
    evidence = UserEntry(text=evidence, origin="outside" if outside else "system").shown
    return "\n\n".join([f"Repair the function {function.name}. A run failed:", evidence, *files])
