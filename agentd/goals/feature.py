"""/goal, and the runs, tools and hooks that keep a goal going."""

from functools import partial

from agentd.durable import Handler
from agentd.goals.commands import commands
from agentd.goals.judging import judge, verdict_tool
from agentd.goals.models import JUDGE, LISTEN, REVIEW, STEER, WAIT
from agentd.goals.review import Reviewer, RunCommand
from agentd.goals.service import GoalService
from agentd.goals.steering import Steering, listen
from agentd.goals.tools import GoalTools
from agentd.goals.turns import GoalTurns
from agentd.goals.views import views
from agentd.loop.core import Core
from agentd.loop.feature import Feature
from agentd.loop.scope import Scope
from agentd.loop.tools import Output


def feature(core: Core, goals: GoalService, run_command: RunCommand) -> Feature:
    steering = Steering(goals, core.feed, core.policy)
    reviewer = Reviewer(goals, core.home, core.sandbox, run_command)
    turns = GoalTurns(goals, steering, core.transcripts)
    return Feature(
        tools=[*GoalTools(goals).all(), verdict_tool(goals.store)],
        commands=commands(goals),
        runs=[
            Handler(STEER, steering.steer),
            Handler(WAIT, steering.wait, steering.on_abort),
            Handler(LISTEN, listen),
            Handler(REVIEW, reviewer.review, steering.on_abort),
            Handler(JUDGE, partial(judge, core.agent)),
        ],
        sections={"Goal": turns.section},
        views=views(goals),
        lookups={"goals": partial(_look_up, goals)},
        hooks=turns,
        details=lambda: {"goals": goals.overview()},
    )


def _look_up(goals: GoalService, scope: Scope, conversation: str) -> Output:
    found = sorted(goals.store.all(), key=lambda goal: -goal.created)
    found = [goal for goal in found if conversation in ("", goal.conversation)][:10]
    reports = (f"In {goal.conversation}:\n{goals.wording.report(goal)}" for goal in found)
    # A report quotes the judge and the checks, which read files, whoever set the goal.
    return Output("\n\n".join(reports) or "There is no goal. The owner sets one with /goal.", exposed=bool(found))
