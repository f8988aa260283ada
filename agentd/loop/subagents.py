"""Sub-agents, and the `delegate` tool. The parent holds the timer, so the limit also ends a child that hangs."""

from typing import Any

from pydantic import Field

from agentd.durable import Context
from agentd.errors import UserError
from agentd.loop.agent import Agent
from agentd.loop.models import SUBAGENT, SubagentInput
from agentd.loop.scope import Outcome, Scope, in_chat
from agentd.loop.tools import Arguments, Output, Tool, ToolContext

FOREGROUND_SECONDS, BACKGROUND_SECONDS = 3600, 12 * 3600
MAX_SECONDS = 7 * 86400


def work(agent: Agent, ctx: Context, input: SubagentInput) -> Outcome:
    """The handler of `SUBAGENT`."""
    return agent.task(ctx, input.scope, input.task)


def supervise(ctx: Context, scope: Scope, task: str, seconds: float, group: str | None = None) -> Outcome:
    """Start a sub-agent and wait for it. However it ends there is one outcome, `halted` unless it is an answer."""

    def start() -> tuple[str, float]:
        input = SubagentInput(task=task, scope=scope)
        child = ctx.tx.spawn(SUBAGENT, input, child=True, group=group, conversation=scope.chat, subject=scope.role)
        return child, ctx.clock() + seconds

    id, deadline = ctx.step("start", start)
    if not (child := ctx.join(id, deadline)):
        ctx.step("time out", lambda: ctx.tx.cancel(id))
        return Outcome(text=f"It timed out after {_duration(seconds)} and was stopped.", halted=True)
    if child.status == "completed":
        return SUBAGENT.result_of(child)
    text = f"It failed: {child.error}" if child.error else "It was stopped before its end."
    return Outcome(text=text, halted=True, exposed=bool(child.error))  # an error may quote what it had read


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:g} h" if seconds % 3600 == 0 else f"{seconds:g} s"


class Delegate(Arguments):
    """Give a task to a sub-agent, which has your tools but not this chat. Calls run in parallel."""

    task: str
    background: bool = Field(False, description="Go on, and be woken at its end")
    timeout: float | None = Field(None, description="Seconds")


def tools() -> list[Tool[Any]]:
    return [Tool("delegate", Delegate, delegate, "job", offered=in_chat, parallel=True, trusted=True)]


def delegate(context: ToolContext, arguments: Delegate) -> Output:
    seconds = arguments.timeout or (BACKGROUND_SECONDS if arguments.background else FOREGROUND_SECONDS)
    if not arguments.task.strip():
        raise UserError("The task is empty. Say all that the sub-agent needs to know.")
    if not 0 < seconds <= MAX_SECONDS:
        raise UserError("The timeout must be a number of seconds, and at most a week.")
    tools = context.scope.tools and tuple(name for name in context.scope.tools if name != "delegate")
    outcome = supervise(context.ctx, context.scope.but(role="subagent", tools=tools), arguments.task, seconds)
    text = outcome.text.strip() or "The sub-agent ended without a word."
    return Output(text, error=outcome.halted, exposed=outcome.exposed)
