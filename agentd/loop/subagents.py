"""The loop as a child run. Its parent holds the timer, so the limit also ends a child that hangs or waits."""

from agentd.durable import Context
from agentd.loop.agent import Agent
from agentd.loop.models import SUBAGENT, SubagentInput
from agentd.loop.scope import Outcome, Scope

FOREGROUND_SECONDS, BACKGROUND_SECONDS = 3600, 12 * 3600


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
    return Outcome(text=f"It failed: {child.error}" if child.error else "It was stopped before its end.", halted=True)


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:g} h" if seconds % 3600 == 0 else f"{seconds:g} s"
