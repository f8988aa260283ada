"""delegate."""

from typing import Any

from pydantic import Field

from agentd.errors import UserError
from agentd.loop import subagents
from agentd.loop.core import Core
from agentd.loop.scope import in_chat
from agentd.loop.subagents import BACKGROUND_SECONDS, FOREGROUND_SECONDS
from agentd.loop.tools import Arguments, Output, Tool, ToolContext


class Delegate(Arguments):
    """Give a long task to a sub-agent, which has your tools but none of this conversation. Calls run side by side."""

    task: str
    background: bool = Field(False, description="Go on at once, and be woken with the result")
    timeout: float | None = Field(None, description="Seconds")


def tools(core: Core) -> list[Tool[Any]]:
    return [Tool("delegate", Delegate, delegate, "job", offered=in_chat, parallel=True)]


def delegate(context: ToolContext, arguments: Delegate) -> Output:
    seconds = arguments.timeout or (BACKGROUND_SECONDS if arguments.background else FOREGROUND_SECONDS)
    if not arguments.task.strip():
        raise UserError("The task is empty. Say all that the sub-agent needs to know.")
    if not 0 < seconds <= 7 * 86400:
        raise UserError("The timeout must be a number of seconds, and at most a week.")
    tools = context.scope.tools and tuple(name for name in context.scope.tools if name != "delegate")
    outcome = subagents.supervise(context.ctx, context.scope.but(role="subagent", tools=tools), arguments.task, seconds)
    text = outcome.text.strip() or "The sub-agent ended without a word."
    return Output(text, error=outcome.halted, exposed=outcome.exposed)
