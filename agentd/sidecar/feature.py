"""Functions: Python files in the workspace that run on schedules, events and webhooks."""

from collections.abc import Mapping
from functools import partial

from agentd.durable import Handler, Kind
from agentd.loop.core import Core
from agentd.loop.feature import Command, Daemon, Feature, PeriodicTask
from agentd.sidecar import llm, sweeping
from agentd.sidecar.commands import HELP, functions_command
from agentd.sidecar.failures import handle_failure
from agentd.sidecar.lookup import look_up
from agentd.sidecar.models import BROKEN_SAVE, CONSENT, DELAYED_EVENT, FAILURE, FUNCTION, LLM, REPAIR, TRIAL
from agentd.sidecar.repair import repair, trial_tool
from agentd.sidecar.runs import FunctionRunner, emit_delayed
from agentd.sidecar.saving import SaveHooks
from agentd.sidecar.service import FunctionService
from agentd.sidecar.tools import tools
from agentd.sidecar.trial import try_out
from agentd.sidecar.views import views


def feature(core: Core, functions: FunctionService, calls: Mapping[str, Kind]) -> Feature:
    """`calls` is what other features offer to functions.

    `ctx.NAME(**arguments)` starts a run of that kind, whose input is the arguments and `function`, the caller's name.
    The run's handler decides what the caller may do. Its result is returned, and counts as outside text.
    """
    runner = FunctionRunner(functions.catalog, functions.versions, functions.children, calls, core.features)
    is_shared = bool(core.settings.redis_url)
    sweep = partial(sweeping.sweep, functions.store, functions.versions)
    watch = partial(functions.deployer.watch, polling=is_shared)
    # A sidecar on another machine has packages of its own. On one machine it starts only when a function is due.
    daemons = [Daemon("sidecar", watch), Daemon("sidecar", sweep)] if is_shared else [Daemon("worker", watch)]
    return Feature(
        tools=[*tools(functions), trial_tool()],
        commands=[Command("functions", HELP, partial(functions_command, functions, core.chats))],
        runs=[
            Handler(FUNCTION, runner.run, runner.on_abort),
            Handler(CONSENT, functions.deployer.seek_consent),
            Handler(DELAYED_EVENT, emit_delayed),
            Handler(LLM, partial(llm.answer, core.models)),
            Handler(FAILURE, partial(handle_failure, functions.catalog)),
            Handler(TRIAL, partial(try_out, functions, list(calls))),
            Handler(BROKEN_SAVE, functions.deployer.report_broken),
            Handler(REPAIR, partial(repair, functions, core.agent)),
        ],
        views=views(functions),
        lookups={"functions": partial(look_up, functions)},
        hooks=SaveHooks(functions),
        daemons=daemons,
        periodic_tasks=[PeriodicTask(86400, sweep)],
        problems=functions.problems,
    )
