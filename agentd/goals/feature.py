"""/goal, and the runs, tools and hooks that keep a goal going."""

from functools import partial

from agentd.durable import Handler, untyped
from agentd.goals import judging, review, steering, tools
from agentd.goals.service import GoalService
from agentd.goals.store import STEER
from agentd.goals.turns import GoalTurns
from agentd.loop.core import Core
from agentd.loop.feature import Command, CommandContext, Feature


def feature(core: Core, goals: GoalService) -> Feature:
    def command(typed: CommandContext) -> str:
        return goals.command(typed.tx, typed.conversation, typed.route, typed.argument)

    turns = GoalTurns(core)
    return Feature(
        tools=[*tools.tools(core), judging.verdict_tool(core)],
        commands=[
            Command("goal", "Work until it is done: /goal OBJECTIVE, pause, resume, edit, budget, clear", command)
        ],
        runs=[
            Handler(STEER, untyped(partial(steering.steer, core))),
            Handler(steering.WAIT, untyped(partial(steering.wait, core)), turns.on_abort),
            Handler(steering.LISTEN, untyped(steering.listen)),
            Handler(steering.REVIEW, untyped(partial(review.review, core)), turns.on_abort),
            Handler(judging.JUDGE, untyped(partial(judging.judge, core))),
        ],
        sections={"Goal": turns.section},
        hooks=turns,
        details=lambda: {"goals": goals.overview()},
    )
